"""What several analyses compute. A stage lists the files that it uses, one by one."""
