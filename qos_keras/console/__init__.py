"""What the `qos` and `qos-reproduce` commands share: error handling, logging and common options."""
