"""What a fault cost the job, by replaying the job without it."""
