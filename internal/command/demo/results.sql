-- The demo's own table, as an application would have one. It has no unique
-- constraint, so nothing but the fence keeps a second row for a file out.

-- name: create
CREATE TABLE results (
    job_id  bigint NOT NULL,
    path    bytea  NOT NULL, -- a file's name need not be valid text
    sha256  text   NOT NULL, -- empty if the file could not be read
    problem text   NOT NULL,
    worker  text   NOT NULL,
    epoch   bigint NOT NULL
);

-- name: commit
-- One statement holds the fence and the write, so a file costs one round trip.
INSERT INTO results (job_id, path, sha256, problem, worker, epoch) VALUES (fenceq.finish_job($1, $6), $2, $3, $4, $5, $6);

-- name: list
SELECT job_id, path, sha256, problem, worker, epoch FROM results ORDER BY job_id, epoch;
