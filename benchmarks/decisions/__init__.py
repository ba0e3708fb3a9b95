"""What warm starts and tuning are worth."""
