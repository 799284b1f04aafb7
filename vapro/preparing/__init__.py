"""The analysis that a job needs between its reader and the engine. Readers do none."""
