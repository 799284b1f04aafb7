"""One reader for each source, all giving the engine a Job."""
