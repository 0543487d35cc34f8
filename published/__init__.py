"""Published figures beside what qkov measures. Run `make published`."""
