package main

const (
	central   = "TestAStaleWorkerCommitsNothing"
	oneLease  = "TestG1AJobHasAtMostOneLiveLease"
	greater   = "TestG2EveryClaimGetsAGreaterEpoch"
	verdicts  = "TestG3EveryWriteNeedsTheEpochARunningJobAndALiveLease"
	rollsBack = "TestG4ARefusalRollsBackTheCallersWrites"
	behind    = "TestG4AWriteThatWaitsBehindATakeoverIsRefused"
	fed       = "TestG4AWriteFedByVerdictsHappensOnlyForAcceptedClaims"
	timeouts  = "TestG5TimeoutsFollowTheLeaseAndAreNeverLoosened"
	noLock    = "TestG5ASupersededCallLocksNothing"
	overtaken = "TestG5ABatchThatIsOvertakenInMidCallIsCutOffToo"
	operators = "TestG5OperatorsWaitForAnAcceptedWrite"
	busy      = "TestPluralFunctionsReportBusyAndNeverWait"
	settles   = "TestG6CheckJobSettlesALostCommitAndChangesNothing"
	twice     = "TestG6ASecondFinishInOneTransactionIsNotTakenForACommit"
	restore   = "TestG7AClaimThatARestoreForgotIsRefused"
	afterLock = "TestG8TheClockIsReadAfterTheLock"
	onlyLocks = "TestG8ALeaseEndsBehindATransactionThatOnlyLocksTheRow"
	oldXact   = "TestG8TheStartOfTheTransactionDoesNotCount"
	freed     = "TestG9ADeadWorkersJobIsFreeWhenItsLeaseEnds"

	guardTakes = "TestG12AGuardedTableTakesWritesOnlyAfterAnAcceptedFence"
	guardBatch = "TestG12ABatchPassesTheGuardOnlyIfEveryVerdictIsAccepted"

	savedOnce  = "TestG13AStepIsSavedOnceTogetherWithItsWrites"
	liveClaim  = "TestG13OnlyTheLiveClaimSavesOrReadsSteps"
	rewound    = "TestG13AClaimWhoseStepsTheDatabaseLostIsRefused"
	setResult  = "TestG13OnlyTheTransactionThatSavesAStepSetsItsResult"
	halfPruned = "TestG13AJobThatHasLostStepsToPruningCannotBeRetried"
	inOrder    = "TestSignalsOfOneNameAreKeptAndConsumedInOrderEachOnce"
	timers     = "TestG14AClaimAloneFiresATimerOrATimeout"
	signalRace = "TestG14ASignalRacesTheStartOfTheWait"
	heldRow    = "TestG14ASignalReachesAJobWhoseRowIsHeld"
	shortcut   = "TestG14ASignalGetsPastTheShortcutAndAPause"
	lastChild  = "TestG14AParentResumesHoweverItsLastChildEnds"
	lastTwo    = "TestG14TheLastTwoChildrenEndAtOnceAndEachThenClaims"
	folded     = "TestG11ABacklogOfEndedChildrenIsFoldedBeforeItIsAddedUp"
	orphans    = "TestNoChildStartsWhileACancelIsCarriedOn"

	present   = "TestAnActionNeedsTheJobsPresentRevision"
	secondTab = "TestASecondTabIsRefusedThoughTheJobIsInTheSameStateAgain"
	twoTabs   = "TestARevisionIsCheckedAfterTheLock"
	recorded  = "TestEveryOperatorsFunctionIsRecordedWithRoleAndActor"

	checkRevision = `fenceq\.check_revision`

	noFence     = "(SELECT j.ctid FROM fenceq.live_job j WHERE j.id = job_id)"
	fence       = `fenceq\.fence\(job_id, epoch\)`
	peek        = `fenceq\.peek_at_claim\(job_id, epoch\)`
	leaveNotice = `fenceq\.leave_notice`
	clock       = `clock_timestamp\(\)`
	limitWaits  = `fenceq\.limit_waits\([a-z.]+\)`
)

var mutants = []mutant{
	// The epoch.
	{"singular: any epoch will do", central, []edit{
		{"lock_claim", `AND j\.epoch = epoch`, ""}, {"lock_claim", `verdict\(epoch,`, "verdict(held.epoch,"}}},
	{"shortcut: any epoch will do", verdicts, []edit{
		{"finish_plain_job", `AND j\.epoch = epoch`, ""}, {"finish_plain_job", `verdict\(epoch,`, "verdict(job.epoch,"}}},
	{"plural: any epoch will do", verdicts, []edit{
		{"lock_claims", `AND j\.epoch = i\.epoch`, ""}, {"lock_claims", `\.verdict\(i\.epoch,`, ".verdict(held.epoch,"}}},
	{"the verdict ignores the epoch", verdicts, []edit{{"verdict", `epoch IS DISTINCT FROM latest`, "false"}}},
	{"the epoch is a counter", restore, []edit{{"start_jobs", `greatest\(j\.epoch \+ 1, [^\n]*\)`, "coalesce(j.epoch, 0) + 1"}}},
	{"the epoch is the clock alone", greater, []edit{{"start_jobs", `greatest\(j\.epoch \+ 1,`, "greatest("}}},
	{"a manual retry forgets the epoch", greater, []edit{{"move_from_history", `g\.epoch`, "NULL"}}},

	// The state.
	{"the verdict ignores how the claim ended", verdicts, []edit{{"verdict", `outcome IS NOT NULL`, "false"}}},
	{"a claim that has ended is accepted", verdicts, []edit{{"verdict", `'released'`, "'accepted'"}}},
	{"singular: a refusal does not raise", rollsBack, []edit{{"accept", `IF verdict = 'accepted'`, "IF true"}}},
	{"plural: refused jobs are changed too", verdicts, []edit{
		{"lock_claims", `CASE WHEN c\.verdict = 'accepted' THEN c\.job END`, "c.job"}}},
	{"plural: a job named twice is accepted twice", fed, []edit{{"finish_jobs", `\) > 1 THEN 'finished'`, ") > 9 THEN 'finished'"}}},
	{"a second finish passes for a committed one", twice, []edit{{"accept", `j\.finished_at >= now\(\)`, "false"}}},

	// The deadline.
	{"singular: no deadline", central, []edit{{"lock_claim", clock, "'-infinity'"}}},
	{"shortcut: no deadline", verdicts, []edit{{"finish_plain_job", `lease_until, clock`, "lease_until, '-infinity'"}}},
	{"plural: no deadline", verdicts, []edit{{"lock_claims", clock, "'-infinity'"}}},
	{"a claim ignores a live lease", oneLease, []edit{{"may_run", `COALESCE\(\(job\)\.lease_until, \(job\)\.run_at\)`, "(job).run_at"}}},
	{"a renewed job is never taken over", freed, []edit{{"return_expired", `j\.hidden_until <= clock`, "false"}}},

	// The clock.
	{"singular: now() for the clock", oldXact, []edit{{"lock_claim", clock, "now()"}}},
	{"plural: now() for the clock", oldXact, []edit{{"lock_claims", clock, "now()"}}},
	{"singular: the clock is read before the lock", onlyLocks, []edit{{"lock_claim", clock, "statement_timestamp()"}}},
	{"shortcut: the clock is read before the lock", afterLock, []edit{{"finish_plain_job", clock, "statement_timestamp()"}}},
	{"plural: the clock is read before the lock", afterLock, []edit{{"lock_claims", clock, "statement_timestamp()"}}},
	{"a claim judges leases by now()", oldXact, []edit{{"pick_in_line", clock, "now()"}}},
	{"a lease runs from now()", oldXact, []edit{{"start_jobs", clock, "now()"}}},
	{"a renewal runs from now()", oldXact, []edit{{"extend_leases", clock, "now()"}}},

	// The lock.
	{"singular: no lock", behind, []edit{{"lock_claim", `FOR UPDATE`, ""}}},
	{"plural: no lock", busy, []edit{{"lock_claims", `FOR UPDATE SKIP LOCKED`, ""}}},
	{"plural: waits for the lock", busy, []edit{{"lock_claims", `SKIP LOCKED`, ""}}},
	{"singular: a superseded call locks", noLock, []edit{{"lock_claim", `AND j\.epoch = epoch`, ""}}},
	{"plural: a superseded call locks", noLock, []edit{{"lock_claims", `AND j\.epoch = i\.epoch`, ""}}},
	{"a claim takes no lock", oneLease, []edit{
		{"lock_in_one_kind", `FOR UPDATE SKIP LOCKED`, ""}, {"pick_plain_jobs", `max_jobs > 1000`, "true"}}},
	{"shortcut: a claim takes no lock", oneLease, []edit{{"pick_plain_jobs", `FOR UPDATE SKIP LOCKED`, ""}}},
	{"a claim by id takes no lock", oneLease, []edit{{"pick_by_id", `FOR UPDATE SKIP LOCKED`, ""}}},
	{"operators take no lock", operators, []edit{{"lock_jobs", `FOR UPDATE`, ""}}},
	{"check_job keeps its lock", settles, []edit{{"check_job", `RAISE SQLSTATE 'QF999';`, "RETURN NEXT answer;"}}},

	// The timeouts.
	{"singular: no timeouts", timeouts, []edit{{"accept", limitWaits + ",", ""}}},
	{"plural: no timeouts", timeouts, []edit{{"lock_claims", limitWaits, ""}}},
	{"plural: no timeouts when overtaken", overtaken, []edit{{"lock_claims", `IF shortest IS NULL`, "IF false"}}},
	{"a claim sets no timeouts", timeouts, []edit{{"pick_jobs", limitWaits + ",", ""}}},
	{"no idle timeout", timeouts, []edit{{"limit_waits", `idle_in_transaction_session_timeout,`, ""}}},
	{"no lock timeout", timeouts, []edit{{"limit_waits", `,lock_timeout`, ""}}},
	{"the caller's timeouts are loosened", timeouts, []edit{{"limit_waits", `::interval > lease`, "::interval <> lease"}}},

	// The operator's fence.
	{"operator: any revision will do", secondTab, []edit{{"check_revision", `revision IS NULL`, "true"}}},
	{"operator: a live job's revision is not checked", present, []edit{{"lock_job", checkRevision, "concat"}}},
	{"operator: a cancel ignores revisions", present, []edit{{"cancel_jobs", checkRevision, "concat"}}},
	{"operator: a dismissal ignores the revision", present, []edit{{"dismiss_job", checkRevision, "concat"}}},
	{"operator: an erasure ignores the revision", present, []edit{{"delete_job", checkRevision, "concat"}}},
	{"operator: the revision is read before the lock", twoTabs, []edit{
		{"lock_job", checkRevision, "concat"}, {"lock_job", `BEGIN`, "BEGIN PERFORM fenceq.check_revision(job_id, revision);"}}},
	{"operator: a retry checks only before its lock", twoTabs, []edit{{"revive_job", checkRevision, "concat"}}},
	{"operator: a retry that came second is not told", twoTabs, []edit{{"retry_job", checkRevision, "concat"}}},
	{"operator: a dismissal takes no lock", twoTabs, []edit{{"dismiss_job", `job_id FOR UPDATE`, "job_id"}}},
	{"operator: the actor is not recorded", recorded, []edit{{"record_action", `fenceq\.actor\(\)`, "NULL"}}},

	// The guard.
	{"the guard lets everything through", guardTakes, []edit{{"require_fence", `IF applies THEN`, "IF false THEN"}}},
	{"the mark outlives its transaction", guardTakes, []edit{{"mark_fenced", `END, true\)`, "END, false)"}}},
	{"one accepted verdict marks a batch", guardBatch, []edit{{"mark_if_accepted", `ALL`, "ANY"}}},
	{"checkpoint_jobs leaves the mark as it was", guardBatch, []edit{{"checkpoint_jobs", `fenceq\.mark_if_accepted`, "cardinality"}}},
	{"save_steps leaves the mark as it was", guardBatch, []edit{{"save_steps", `fenceq\.mark_if_accepted`, "cardinality"}}},

	// Steps.
	{"save_step has no fence", liveClaim, []edit{{"save_step", fence, noFence}}},
	{"a wait has no fence", liveClaim, []edit{{"await", fence, noFence}}},
	{"get_steps answers any claim", liveClaim, []edit{{"get_steps", peek, "now()"}}},
	{"step_key answers any claim", liveClaim, []edit{{"step_key", peek, "now()"}}},
	{"a peek accepts any claim", liveClaim, []edit{{"peek_at_claim", `verdict IS DISTINCT FROM 'accepted'`, "false"}}},
	{"a committed step's result can be changed", setResult, []edit{{"set_step_results", `AND s\.xmin = [a-z_()]+::xid`, ""}}},
	{"save_steps saves refused steps too", savedOnce, []edit{{"save_steps", `WHEN c\.verdict = 'accepted' THEN`, "WHEN true THEN"}}},
	{"a second save does not raise", savedOnce, []edit{{"add_step", `PERFORM fenceq\.refuse_step\([a-z_, ]+\)`, "RETURN now()"}}},
	{"lost steps go unnoticed", rewound, []edit{{"step_verdict", `< saved_before`, "< 0"}}},
	{"shortcut: lost steps go unnoticed", rewound, []edit{{"add_new_step", `coalesce\(saved_before, 0\)`, "0"}}},
	{"a half-pruned job is retried", halfPruned, []edit{{"revive_job", `h\.job_id = job_id`, "false"}}},
	{"a replayed wait is not answered from its step", inOrder, []edit{{"await", `AND s\.step = step`, "AND false"}}},

	// Wake-ups.
	{"a deadline hides its job", timers, []edit{{"suspend_job", `WHEN deadline IS NULL`, "WHEN true"}}},
	{"a replay starts the timer anew", timers, []edit{{"await", `coalesce\(wait\.deadline,`, "coalesce("}}},
	{"a signal leaves no notice", signalRace, []edit{{"send_signal", leaveNotice, "abs"}}},
	{"a wait leaves no notice", signalRace, []edit{{"begin_wait", leaveNotice, "abs"}}},
	{"a child's end leaves no notice", lastChild, []edit{{"count_children", leaveNotice, "abs"}}},
	{"shortcut: a child's end is not counted", lastChild, []edit{{"finish_plain_job", `, j\.parent_id\)`, ")"}}},
	{"shortcut: a claim ignores notices", shortcut, []edit{{"pick_plain_jobs", `n\.due_at <= clock`, "false"}}},
	{"a transaction reads its own notices", lastTwo, []edit{{"is_readable", `pg_current_xact_id_if_assigned\(\)`, "NULL"}}},
	{"the notice of a held job is dropped", heldRow, []edit{{"resume_if_ready", leaveNotice, "concat"}}},
	{"the notice of a parent with a backlog is dropped", folded, []edit{{"read_notices", leaveNotice, "concat"}}},
	{"a claim starts the child of a cancelled job", orphans, []edit{{"screen_conditional", `= 'cancelled'`, "IS NULL AND false"}}},
}
