"""Speed and memory beside peers. Run `python -m benchmarks` after `dvc repro` on GPT-2."""
