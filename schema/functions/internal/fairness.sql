-- A fair queue starts no job from the line. A claim parks the due jobs that it finds there, which
-- sorts them by key, and then goes round the keys: see turns.sql.

CREATE FUNCTION fenceq.pick_fairly(INOUT scan fenceq.line_scan, q fenceq.queue_rules, room int)
LANGUAGE plpgsql AS $$
DECLARE
  max_suspects int := scan.max_suspects;
  offered tid[];
BEGIN
  -- From the head, whatever position was asked for: the jobs of a claim are in no one place.
  scan.priority := -101;
  scan.run_at := 'infinity';
  scan.kind_hashes := fenceq.kind_hashes(scan.queue, scan.kinds);
  WHILE NOT scan.at_end LOOP
    IF scan.chores >= 1000 AND scan.share IS NULL THEN
      -- The line is too long for one claim. Spend the rest on keys that have no turn yet.
      scan.full_keys := fenceq.keys_with_turns(q.name, scan.kinds, scan.priority) || scan.full_keys;
    END IF;
    scan := fenceq.advance_scan(scan, 1000);
    IF scan.locked <> '{}' THEN
      scan := fenceq.park_by_key(scan, q, scan.locked);
    END IF;
  END LOOP;
  IF q.ordered THEN
    PERFORM fenceq.check_watched_keys(q);
  END IF;

  scan.max_suspects := max_suspects;
  WHILE cardinality(scan.picked) = 0 LOOP
    offered := fenceq.take_turns(q, scan.kinds, room);
    EXIT WHEN offered = '{}';
    scan.locked := fenceq.within_bytes(offered);
    SELECT scan.met_expired OR bool_or(j.state = 'running'), bool_or(fenceq.is_conditional(j))
    INTO scan.met_expired, scan.met_conditional FROM fenceq.live_job j WHERE j.ctid = ANY (scan.locked);
    IF scan.met_conditional THEN
      scan := fenceq.screen_conditional(scan);
    END IF;
    IF scan.met_expired THEN
      scan := fenceq.screen_expired(scan);
    END IF;
    scan.picked := scan.locked;
    IF cardinality(scan.picked) < cardinality(offered) THEN
      PERFORM fenceq.return_to_line(ARRAY(SELECT unnest(offered) EXCEPT SELECT unnest(scan.picked)));
      scan.chores := scan.chores + 100;
    END IF;
    EXIT WHEN scan.chores >= 4000 OR fenceq.out_of_time();
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.pick_fairly IS
  'Internal. Picks the next room jobs of a fair queue: one of each key in turn.';
