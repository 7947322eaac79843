"""Which part of a model is at fault: its dynamics, its reward, its ending or its value."""
