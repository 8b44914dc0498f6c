"""Published baselines, and the judges that some signals and labels use."""
