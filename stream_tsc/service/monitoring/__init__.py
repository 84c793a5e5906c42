"""Fleet alarms and the labels topic."""
