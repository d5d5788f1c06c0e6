package main

// tenantMutants are caught by the tests in tests/flow.
var tenantMutants = []mutant{
	{"tenants: a served key keeps its place", "TestKeysTakeTurnsAndJobsWithoutAKeyCountAsOne", []edit{
		{"serve_keys", `SET due_at = u\.due_at`, "SET due_at = t.due_at"},
	}},
	{"tenants: a key with a new first job is forgotten", "TestARetriedJobThatGoesFirstDoesNotStrandItsKey", []edit{
		{"serve_keys", `IF q\.ordered`, "IF false"},
	}},
	{"tenants: duplicates starve a parked job", "TestOverlappingDuplicatesDoNotStarveAParkedJob", []edit{
		{"serve_keys", `fenceq\.mark_skipped`, "cardinality"},
	}},
	{"tenants: parking refuses no older snapshot", "TestAClaimWhoseSnapshotMissesParkedJobsIsRefused", []edit{
		{"park_by_key", `s\.name = q\.name`, "false"},
	}},
	{"tenants: a claim by id ignores its key's rate", "TestAClaimWaitsToLearnWhetherAnotherHasUsedTheLastStart", []edit{
		{"admit_by_key", `WHEN q\.max_starts_per_key IS NULL`, "WHEN true"},
	}},
	{"tenants: a fair claim ignores its keys' rates", "TestAKeyThatIsOutOfStartsHoldsUpNoOtherAndNoWorker", []edit{
		{"serve_keys", `least\(share, starts_left,`, "least(share,"},
	}},
	{"tenants: a key waits for a start that it has not used", "TestAJobThatDoesNotStartAfterAllCostsItsKeyNoStart", []edit{
		{"serve_keys", `o\.room <= 0`, "o.starts_left <= cardinality(o.jobs)"},
	}},
	{"tenants: a claim starts a late job", "TestNoClaimStartsALateJob", []edit{
		{"is_late", `< clock`, "< '-infinity'"},
	}},
	{"tenants: a replace changes a job that has started", "TestAReplaceLeavesAJobThatHasStarted", []edit{
		{"replace_job", `AND j\.started_at IS NULL`, ""},
	}},
	{"tenants: a replace needs no access to the holder", "TestAReplaceCannotTouchTheJobOfAnotherQueue", []edit{
		{"replace_job", `fenceq\.check_access`, "concat"},
	}},
	{"tenants: a monitor can search", "TestAMonitorCanProbeNoTagKeyOrText", []edit{
		{"find_jobs", `read_queues`, "seen_queues"},
	}},
	{"tenants: a claim by id follows a moved job", "TestAClaimByIdDoesNotFollowAJobIntoAPausedQueue", []edit{
		{"pick_by_id", `j\.queue = scan\.queue`, "true"},
	}},
	{"tenants: an erasure leaves the key's turn", "TestADumpHoldsNothingOfAnErasedCustomer", []edit{
		{"delete_job", `fenceq\.forget_key`, "concat"},
	}},
}
