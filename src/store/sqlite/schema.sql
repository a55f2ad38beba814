-- The last epoch given out. It is never lowered, so no epoch is given twice.
CREATE TABLE epochs (last INTEGER NOT NULL);
INSERT INTO epochs VALUES (0);

CREATE TABLE sessions (
    key INTEGER PRIMARY KEY, -- its first epoch
    id TEXT NOT NULL UNIQUE,
    epoch INTEGER NOT NULL,
    events INTEGER NOT NULL DEFAULT 0,
    updated_ms INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE events (
    session INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (session, seq)
);

CREATE TABLE snapshots (session INTEGER PRIMARY KEY, record BLOB NOT NULL);
