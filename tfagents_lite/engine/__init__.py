"""What a run is made of: its algorithm, the resources and settings of that, and its results."""
