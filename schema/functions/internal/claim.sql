-- Choosing the jobs of a claim. pick_jobs is the one sequence that every claim follows. Unless a
-- shortcut applies, the jobs come from pick_in_order, from pick_by_key under a limit for each key,
-- from pick_fairly, or from pick_by_id.

CREATE FUNCTION fenceq.pick_jobs(
  scan fenceq.line_scan, job_id bigint, max_jobs int, lease interval,
  OUT q fenceq.queue_rules, OUT jobs tid[])
LANGUAGE plpgsql AS $$
BEGIN
  -- set_queue_limits takes the same lock exclusively, so no limit changes until the claim commits.
  PERFORM fenceq.check_access('worker', scan.queue),
          fenceq.limit_waits(lease),
          pg_advisory_xact_lock_shared(1717920769, hashtext(scan.queue));
  IF job_id IS NULL AND scan.id IS NULL THEN
    jobs := fenceq.pick_plain_jobs(scan.queue, scan.kinds, max_jobs);
  END IF;
  IF jobs IS NULL THEN
    q := fenceq.enter_queue(scan.queue);
    jobs := fenceq.pick_in_line(scan, q, job_id, max_jobs);
  END IF;
  IF job_id IS NULL AND cardinality(jobs) < max_jobs THEN
    PERFORM fenceq.set_wakeup(scan.queue, true);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.pick_jobs IS
  'Internal. Locks up to max_jobs jobs that may start, or the one with job_id. Returns them in '
  'order, with the settings of their queue if it has any.';

CREATE FUNCTION fenceq.pick_in_line(
  scan fenceq.line_scan, q fenceq.queue_rules, job_id bigint, room int)
RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
  from_head boolean := job_id IS NULL AND scan.id IS NULL;
  jobs tid[] := '{}'::tid[];
BEGIN
  IF q.paused THEN
    RETURN jobs;
  END IF;
  PERFORM fenceq.settle_leftovers(clock_timestamp(), 1000), fenceq.read_queue_notices(scan.queue);
  IF from_head OR q.limited THEN
    PERFORM fenceq.return_expired(scan.queue);
  END IF;
  IF q.limited THEN
    room := least(room, (fenceq.queue_room(q)).room);
  END IF;
  IF room <= 0 THEN
    RETURN jobs;
  END IF;

  IF cardinality(scan.kinds) > 1 THEN
    scan.kinds := ARRAY(SELECT DISTINCT unnest(scan.kinds));
  END IF;
  scan.clock := clock_timestamp();
  IF job_id IS NOT NULL THEN
    scan := fenceq.pick_by_id(scan, q, job_id);
  ELSIF q.fair THEN
    scan := fenceq.pick_fairly(scan, q, room);
  ELSIF NOT fenceq.limits_keys(q) THEN
    scan := fenceq.pick_in_order(scan, room);
  ELSE
    scan := fenceq.pick_by_key(scan, q, room);
  END IF;
  jobs := fenceq.within_bytes(scan.picked[:room]);
  IF scan.met_expired THEN
    PERFORM fenceq.record_claims(jobs, 'expired', NULL), fenceq.record_lost_leases(jobs, true);
  END IF;
  RETURN jobs;
END $$;
COMMENT ON FUNCTION fenceq.pick_in_line IS
  'Internal. The general path of pick_jobs. It does the queue''s chores, keeps its limits, and '
  'records the expired claims on the jobs that it returns.';

CREATE FUNCTION fenceq.pick_in_order(INOUT scan fenceq.line_scan, room int)
LANGUAGE plpgsql AS $$
BEGIN
  scan.kind_hashes := fenceq.kind_hashes(scan.queue, scan.kinds);
  WHILE cardinality(scan.picked) < room AND NOT scan.at_end LOOP
    scan := fenceq.advance_scan(scan, room - cardinality(scan.picked));
    scan.picked := scan.picked || scan.locked;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.pick_in_order IS 'Internal. Picks the next room jobs of the line.';

CREATE FUNCTION fenceq.pick_by_id(
  INOUT scan fenceq.line_scan, q fenceq.queue_rules, job_id bigint)
LANGUAGE plpgsql AS $$
BEGIN
  SELECT ARRAY[j.ctid], j.state = 'running' INTO scan.locked, scan.met_expired
  FROM fenceq.live_job j
  WHERE j.id = job_id AND fenceq.may_run(j, scan.clock)
    AND (j.queue = scan.queue) IS TRUE -- it may have been moved since the caller looked
  FOR UPDATE SKIP LOCKED;
  IF NOT FOUND THEN
    RETURN;
  END IF;
  scan := fenceq.screen_conditional(scan);
  IF scan.met_expired THEN
    scan := fenceq.screen_expired(scan);
  END IF;
  IF NOT fenceq.limits_keys(q) THEN
    scan.picked := scan.locked;
  ELSE
    scan := fenceq.admit_by_key(scan, q);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.pick_by_id IS 'Internal. Picks that job, if it may start.';

CREATE FUNCTION fenceq.pick_by_key(INOUT scan fenceq.line_scan, q fenceq.queue_rules, room int)
LANGUAGE plpgsql AS $$
DECLARE
  asked fenceq.line_scan := scan;
  returned tid[];
BEGIN
  IF q.ordered THEN
    returned := fenceq.check_watched_keys(q);
  END IF;
  IF fenceq.uses_turns(q) THEN
    returned := fenceq.take_turns(q, scan.kinds, room);
  ELSIF NOT q.ordered THEN
    returned := fenceq.parked_with_room(q, scan.kinds);
  END IF;
  PERFORM fenceq.return_to_line(returned);
  scan.kind_hashes := fenceq.kind_hashes(scan.queue, scan.kinds);

  -- The places of the returned jobs are behind any position, so take as many from the head first.
  IF returned <> '{}' AND asked.id IS NOT NULL THEN
    scan.priority := -101;
    scan.run_at := 'infinity';
    scan := fenceq.admit_from_line(scan, q, least(room, cardinality(returned)));
    IF (asked.priority, asked.run_at, asked.id) > (scan.priority, scan.run_at, scan.id) THEN
      scan.priority := asked.priority;
      scan.run_at := asked.run_at;
      scan.id := asked.id;
    END IF;
  END IF;
  scan := fenceq.admit_from_line(scan, q, room);

  -- If this claim has failed the first job of a key, it is now the next one's turn.
  IF q.ordered AND scan.met_expired AND cardinality(scan.picked) < room THEN
    scan.locked := ARRAY(
      SELECT j.ctid FROM fenceq.live_job j
      WHERE j.ctid = ANY (ARRAY(SELECT k.first FROM fenceq.idle_watched_keys(q.name) k WHERE k.parked))
        AND j.state <> 'running' AND (scan.kinds IS NULL OR j.kind = ANY (scan.kinds))
      FOR UPDATE SKIP LOCKED);
    scan := fenceq.admit_by_key(fenceq.screen_conditional(scan), q);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.pick_by_key IS
  'Internal. Picks the next room jobs whose concurrency keys have room, parked ones among them.';

CREATE FUNCTION fenceq.admit_from_line(
  INOUT scan fenceq.line_scan, q fenceq.queue_rules, room int)
LANGUAGE plpgsql AS $$
BEGIN
  WHILE cardinality(scan.picked) < room AND NOT scan.at_end LOOP
    scan := fenceq.advance_scan(scan, room - cardinality(scan.picked));
    IF scan.locked <> '{}' THEN
      scan := fenceq.admit_by_key(scan, q);
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.admit_from_line IS
  'Internal. Scans until at least room jobs are picked, and parks the blocked jobs on the way.';
