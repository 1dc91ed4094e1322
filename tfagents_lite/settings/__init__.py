"""From keywords, presets and saved runs to a job."""
