"""What a run shows: TensorBoard summaries, progress and animations."""
