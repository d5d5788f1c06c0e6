CREATE FUNCTION fenceq.may_run(state text, run_at timestamptz, lease_until timestamptz, clock timestamptz)
RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN coalesce(lease_until, run_at) <= clock AND state IN ('pending', 'running');
COMMENT ON FUNCTION fenceq.may_run IS 'Internal. Whether a job is due, or its lease is over.';

CREATE FUNCTION fenceq.is_suspect(state text, attempt int, max_attempts int) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN attempt + 1 = max_attempts AND state = 'running';
COMMENT ON FUNCTION fenceq.is_suspect IS 'Internal. Whether a claim would take a job over for its last attempt.';

CREATE FUNCTION fenceq.lanes_of(queue text, kinds text[]) RETURNS int[]
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  lanes int[] := '{}'::int[];
  kind text;
BEGIN
  IF kinds IS NOT NULL THEN
    FOREACH kind IN ARRAY kinds LOOP
      lanes := lanes || hashtext(kind COLLATE "C");
    END LOOP;
    RETURN lanes;
  END IF;
  -- Backwards, since the dead index entries of a lane lie at its head.
  RETURN ARRAY(
    WITH RECURSIVE found (lane) AS (
      (SELECT hashtext(j.kind) FROM fenceq.live_job j WHERE fenceq.in_line(j, queue) ORDER BY 1 DESC LIMIT 1)
      UNION ALL
      SELECT n.* FROM found f, LATERAL (
        SELECT hashtext(j.kind) FROM fenceq.live_job j WHERE fenceq.in_line(j, queue) AND hashtext(j.kind) < f.lane
        ORDER BY 1 DESC LIMIT 1) n)
    SELECT f.lane FROM found f);
END $$;
COMMENT ON FUNCTION fenceq.lanes_of IS 'Internal. The lane of each kind, in order. If kinds is NULL, every lane of the queue that has a job, for one index probe each.';

CREATE FUNCTION fenceq.worth_locking(job fenceq.live_job, clock timestamptz, max_suspects int, full_keys jsonb, share int)
RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN fenceq.may_run((job).state, (job).run_at, (job).lease_until, clock)
   AND (max_suspects > 0 OR NOT fenceq.is_suspect((job).state, (job).attempt, (job).max_attempts))
   AND ((full_keys ? (job).concurrency_key) IS NOT TRUE OR (job).state = 'running' OR (job).id / 64 % 64 = share);
COMMENT ON FUNCTION fenceq.worth_locking IS 'Internal. Whether a claim stops at a job in the line. Of the pending jobs of full_keys it stops only at one share of 64, to park it. A share is made of runs of ids, which lie on few pages.';

CREATE FUNCTION fenceq.try_fail_expired(job tid) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
BEGIN
  PERFORM fenceq.end_jobs(ARRAY[fenceq.end_claim(job, 'expired', fenceq.expiry_error())], 'failed');
EXCEPTION WHEN lock_not_available THEN
  NULL; -- The next claim tries again.
END $$;
COMMENT ON FUNCTION fenceq.try_fail_expired IS 'Internal. Fails a locked job whose last attempt has expired, unless that means waiting for the row of a job that depends on it.';

CREATE FUNCTION fenceq.screen_expired(INOUT jobs tid[], INOUT max_suspects int)
LANGUAGE plpgsql AS $$
DECLARE
  job record;
BEGIN
  FOR job IN
    SELECT j.ctid, j.awaited, j.attempt >= j.max_attempts AS spent FROM unnest(jobs) i JOIN fenceq.live_job j ON j.ctid = i
    WHERE j.state = 'running' AND (j.attempt >= j.max_attempts OR fenceq.is_suspect(j.state, j.attempt, j.max_attempts))
  LOOP
    IF NOT job.spent AND max_suspects > 0 THEN
      max_suspects := max_suspects - 1;
      CONTINUE;
    END IF;
    jobs := array_remove(jobs, job.ctid);
    CONTINUE WHEN CASE WHEN job.spent THEN fenceq.hold_if_in_doubt(job.ctid) END;
    IF job.spent AND job.awaited THEN
      PERFORM fenceq.try_fail_expired(job.ctid);
    ELSIF job.spent THEN
      PERFORM fenceq.end_jobs(ARRAY[fenceq.end_claim(job.ctid, 'expired', fenceq.expiry_error())], 'failed');
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.screen_expired IS 'Internal. Drops from the locked jobs those whose last attempt has expired, which it fails or parks, and the suspects beyond max_suspects, which it counts down.';

CREATE FUNCTION fenceq.pick_jobs(
  q fenceq.queue_setting, kinds text[], room int, max_suspects int,
  from_head int, after_priority int, after_run_at timestamptz, after_id bigint)
RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  picked tid[] := '{}'::tid[];
  at_priority int := -101;
  at_time timestamptz;
  at_id bigint := 0;
  want int;
  takeovers boolean := false;
  lanes int[] := fenceq.lanes_of(q.name, kinds);
  admitted tid[];
  parked int := 0;
  full_keys jsonb;
  share int;
  seen record;
  got record;
BEGIN
  WHILE cardinality(picked) < room LOOP
    IF cardinality(picked) >= from_head
       AND (after_priority, after_run_at, after_id) > (at_priority, coalesce(at_time, 'infinity'), at_id) THEN
      at_priority := after_priority;
      at_time := after_run_at;
      at_id := after_id;
      after_priority := NULL;
    END IF;
    -- Get through a run of blocked jobs in growing steps.
    want := greatest(CASE WHEN cardinality(picked) < from_head THEN from_head ELSE room END - cardinality(picked),
                     least(parked * 2, 1000));
    IF at_time IS NULL THEN
      -- On to the first job of the next priority.
      SELECT h.priority, h.run_at, 0 INTO at_priority, at_time, at_id FROM unnest(lanes, kinds) k (lane, kind), LATERAL (
        SELECT j.priority, j.run_at FROM fenceq.live_job j
        WHERE fenceq.in_lane(j, q.name, k.lane, k.kind) AND j.priority > at_priority
        ORDER BY j.priority, j.run_at LIMIT 1) h
      ORDER BY h.priority, h.run_at LIMIT 1;
      EXIT WHEN NOT FOUND;
    END IF;

    IF cardinality(lanes) = 1 THEN
      -- Nothing to merge, so one pass does what the two below do.
      SELECT array_agg(c.job) AS jobs, count(*) AS n, max(c.run_at) AS run_at, (array_agg(c.id))[count(*)] AS id,
             bool_or(c.state = 'running') AS expired INTO got
      FROM (SELECT j.ctid AS job, j.run_at, j.id, j.state FROM fenceq.live_job j
            WHERE fenceq.in_lane(j, q.name, lanes[1], kinds[1]) AND j.priority = at_priority
              AND (j.run_at, j.id) > (at_time, at_id) AND j.run_at <= clock
              AND fenceq.worth_locking(j, clock, max_suspects, full_keys, share)
            ORDER BY j.run_at, j.id LIMIT want FOR UPDATE SKIP LOCKED) c;
      at_time := NULL;
    ELSE
      -- Merge the kinds before locking, so that no more is locked than is wanted.
      -- The 16 extra stand in for those that other claims hold.
      SELECT array_agg(c.job) AS jobs, count(*) AS n, max(c.run_at) AS run_at, (array_agg(c.id))[count(*)] AS id INTO seen
      FROM (SELECT c.* FROM unnest(lanes, kinds) k (lane, kind), LATERAL (
              SELECT j.ctid AS job, j.run_at, j.id FROM fenceq.live_job j
              WHERE fenceq.in_lane(j, q.name, k.lane, k.kind) AND j.priority = at_priority
                AND (j.run_at, j.id) > (at_time, at_id) AND j.run_at <= clock
                AND fenceq.worth_locking(j, clock, max_suspects, full_keys, share)
              ORDER BY j.run_at, j.id LIMIT want + 16) c
            ORDER BY c.run_at, c.id LIMIT want + 16) c;
      at_time := CASE WHEN seen.n = want + 16 THEN seen.run_at END;
      at_id := seen.id;
      CONTINUE WHEN seen.n = 0;

      SELECT array_agg(c.job) AS jobs, count(*) AS n, max(c.run_at) AS run_at, (array_agg(c.id))[count(*)] AS id,
             bool_or(c.state = 'running') AS expired INTO got
      FROM (SELECT j.ctid AS job, j.run_at, j.id, j.state FROM fenceq.live_job j
            WHERE j.ctid = ANY (seen.jobs) AND fenceq.may_run(j.state, j.run_at, j.lease_until, clock)
            ORDER BY j.run_at, j.id LIMIT want FOR UPDATE SKIP LOCKED) c;
    END IF;
    CONTINUE WHEN got.n = 0;
    IF got.n = want THEN
      at_time := got.run_at;
      at_id := got.id;
    END IF;

    IF got.expired THEN
      takeovers := true;
      SELECT s.jobs, s.max_suspects INTO got.jobs, max_suspects FROM fenceq.screen_expired(got.jobs, max_suspects) s;
    END IF;
    admitted := CASE WHEN fenceq.key_limit(q) IS NULL THEN got.jobs ELSE fenceq.admit_by_key(q, got.jobs, picked) END;
    picked := picked || admitted;
    parked := parked + cardinality(got.jobs) - cardinality(admitted);
    -- Parking a job costs some 40 times more than stepping over it, so leave most of a long run to later claims.
    IF parked >= 1000 THEN
      share := coalesce(share, floor(random() * 64));
      SELECT jsonb_object_agg(r.key, r.value) INTO full_keys
      FROM jsonb_each(fenceq.running_by_key(q.name, picked)) r WHERE r.value::int >= fenceq.key_limit(q);
    END IF;
  END LOOP;
  IF takeovers THEN
    IF q.ordered AND cardinality(picked) < room THEN
      -- Failing the first job of a key has given the next its turn.
      picked := picked || fenceq.admit_by_key(q, ARRAY(
        SELECT j.ctid FROM unnest(fenceq.parked_with_room(q, kinds)) p JOIN fenceq.live_job j ON j.ctid = p
        WHERE j.state = 'pending' ORDER BY j.priority, j.run_at, j.id FOR UPDATE OF j SKIP LOCKED), picked);
    END IF;
    PERFORM fenceq.record_claims(picked[:room], 'expired', fenceq.expiry_error());
  END IF;
  RETURN picked[:room];
END $$;
COMMENT ON FUNCTION fenceq.pick_jobs IS 'Internal. Locks and returns up to room jobs that may run, in order: the first from_head of the line, and then those after the position, unless it is NULL. Records the expired claims on them.';

CREATE FUNCTION fenceq.start_jobs(q fenceq.queue_setting, jobs tid[], owner text, lease interval)
RETURNS SETOF fenceq.claim_row LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  -- A counter would go back with a restored database. The clock does not.
  micros bigint := extract(epoch FROM clock) * 1000000;
  deadline timestamptz := clock + lease;
BEGIN
  IF q.limited THEN
    PERFORM fenceq.record_starts(q, cardinality(jobs), clock);
  END IF;
  RETURN QUERY
  UPDATE fenceq.live_job j
  SET state = 'running', outcome = NULL, owner = owner, attempt = j.attempt + 1, epoch = greatest(j.epoch + 1, micros),
      started_at = clock, lease_until = deadline, lease = lease,
      parked = NULL, hidden_until = CASE WHEN q.limited THEN deadline END,
      last_error = CASE WHEN j.state = 'running' THEN fenceq.expiry_error() ELSE j.last_error END
  WHERE j.ctid = ANY (jobs)
  RETURNING j.id, j.epoch, j.queue COLLATE "default", j.kind COLLATE "default", j.args, coalesce(j.metadata, '{}'),
            j.checkpoint, j.attempt, j.max_attempts, j.lease_until, j.priority, j.run_at,
            j.attempt = j.max_attempts AND j.attempt > 1 AND (
              SELECT c.outcome = 'expired' FROM fenceq.past_claim c WHERE c.job_id = j.id ORDER BY c.epoch DESC LIMIT 1) IS TRUE;
END $$;
COMMENT ON FUNCTION fenceq.start_jobs IS 'Internal. Gives each locked job a lease and a new epoch, and returns the claims.';
