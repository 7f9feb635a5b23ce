"""The matplotlib figures that `report/training_charts.py` renders."""
