"""What warm starts, filled replay and tuning are worth."""
