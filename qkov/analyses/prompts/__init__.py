"""Who pushed each prompt's answer: by head and by source position."""
