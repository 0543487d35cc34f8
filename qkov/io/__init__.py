"""Parameters, text, Parquet and safetensors."""
