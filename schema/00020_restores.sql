-- What publications and restores need of the tables. The functions of schema 18 go on working after it.
-- Locks: ACCESS EXCLUSIVE on watched_key and installation, for a moment. No job is read or rewritten.

-- +goose Up
SET LOCAL lock_timeout = '1s';

-- This takes over from role_access, whose regrole column cannot be restored where the role does not
-- exist. That table stays, empty, because to change it we would have to wait for every worker.
CREATE TABLE fenceq.access_grant (
  role_name  text COLLATE "C" NOT NULL,
  access     text NOT NULL,
  queues     text[],
  role_oid   oid NOT NULL,
  written_by xid,
  PRIMARY KEY (role_name, access)
);
COMMENT ON TABLE fenceq.access_grant IS 'What grant_access has given. Read it through held_access.';
COMMENT ON COLUMN fenceq.access_grant.role_name IS 'The role''s name, by which a restored row finds it.';
COMMENT ON COLUMN fenceq.access_grant.access IS 'producer, worker, monitor, reader or operator.';
COMMENT ON COLUMN fenceq.access_grant.queues IS 'The queues that it covers. NULL is every queue.';
COMMENT ON COLUMN fenceq.access_grant.role_oid IS 'The role, in the database where the row was written.';
COMMENT ON COLUMN fenceq.access_grant.written_by IS
  'The row''s xmin when it was written. A restored or replicated row has another.';

-- A published table refuses DELETE unless it has a replica identity, and this one has no key.
ALTER TABLE fenceq.watched_key REPLICA IDENTITY FULL;

-- Every job has a raw key until the next migration, which replaces begin_delivery, sets this.
ALTER TABLE fenceq.installation ADD raw_keys_up_to bigint NOT NULL DEFAULT 9223372036854775807;
COMMENT ON COLUMN fenceq.installation.raw_keys_up_to IS
  'The last job id of schema 18. Up to it, idempotency keys lack the version and variant of a UUID.';

-- +goose Down
SET LOCAL lock_timeout = '1s';

ALTER TABLE fenceq.watched_key REPLICA IDENTITY DEFAULT;
ALTER TABLE fenceq.installation DROP raw_keys_up_to;
DROP TABLE fenceq.access_grant;
