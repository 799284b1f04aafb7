-- Version 1 of the fleet's database. Every later vapro must read it.
-- It holds what the reports said, and no judgement, so that old jobs are ranked by new rules.

CREATE TABLE jobs (
    job INTEGER PRIMARY KEY AUTOINCREMENT,
    identity BLOB NOT NULL UNIQUE,  -- equal for copies of one job
    name TEXT NOT NULL,             -- its id, or else its file or folder
    user TEXT,
    program TEXT,
    start_unix REAL,
    wall_s REAL NOT NULL,
    host_count INTEGER NOT NULL,
    lists_hosts INTEGER NOT NULL,   -- 0 for an old report, which names only the hosts that it blames
    is_judged INTEGER NOT NULL      -- 0 if the verdict was insufficient_data
);

-- One job on one host.
CREATE TABLE runs (
    run INTEGER PRIMARY KEY,
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    host TEXT NOT NULL,
    role INTEGER NOT NULL           -- equal for the same ranks of the same program
);

CREATE TABLE paces (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    workload INTEGER NOT NULL,
    repeat_s REAL NOT NULL,
    total_s REAL NOT NULL,
    PRIMARY KEY (run, workload)
) WITHOUT ROWID;

-- The findings.
CREATE TABLE faults (
    fault INTEGER PRIMARY KEY,
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    kind TEXT NOT NULL,
    cause TEXT NOT NULL,
    start_s REAL NOT NULL,
    end_s REAL NOT NULL,
    lost_s REAL,
    slowdown REAL,
    host_count INTEGER NOT NULL,
    is_first_rank INTEGER NOT NULL, -- 1 if rank 0 is the only culprit
    rival TEXT                      -- whose process took the core: 'own' or 'other'
);

-- Each host that a finding names.
CREATE TABLE blames (
    fault INTEGER NOT NULL REFERENCES faults ON DELETE CASCADE,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    place TEXT,                     -- a core or GPU
    process TEXT,
    PRIMARY KEY (fault, run)
) WITHOUT ROWID;

CREATE INDEX runs_of_job ON runs (job);
CREATE INDEX faults_of_job ON faults (job);
CREATE INDEX blames_of_run ON blames (run);
