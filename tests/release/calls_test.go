//go:build compat

package release

// A call is a use of a released function that reads or writes live jobs. In its SQL, {id} and
// {epoch} are a running job's claim, {queue} is its queue, and {job} is a FROM clause with its row.
type call struct {
	name    string
	mayFail func(sqlstate string) bool // once, if it is in flight during a migration
	first   string                     // prepares the job
	sql     string                     // makes the call, and is true if its answer is right
	then    string                     // is true afterwards
}

func never(string) bool              { return false }
func ifRetried(sqlstate string) bool { return sqlstate == "40001" }
func once(string) bool               { return true }

const (
	release = "fenceq.release_job({id}, {epoch})"
	oneNew  = "count(*) = 1 FROM fenceq.jobs WHERE queue = {queue} AND kind = 'new'"
	twoNew  = "count(*) = 2 FROM fenceq.jobs WHERE queue = {queue} AND kind = 'new'"
)

var calls = []call{
	// Producers.
	{name: "enqueue_job", mayFail: never, sql: "fenceq.enqueue_job('new', queue => {queue}) > 0", then: oneNew},
	{name: "enqueue_job with keys", mayFail: never,
		sql:  "fenceq.enqueue_job('new', queue => {queue}, unique_key => {queue}, concurrency_key => 'k') > 0",
		then: oneNew},
	{name: "enqueue_job of a duplicate", mayFail: never,
		first: "fenceq.enqueue_job('new', queue => {queue}, unique_key => {queue})",
		sql:   "fenceq.enqueue_job('new', queue => {queue}, unique_key => {queue}) > 0",
		then:  oneNew},
	{name: "enqueue_job with a dependency", mayFail: never,
		sql:  "fenceq.enqueue_job('new', queue => {queue}, depends_on => '{{id}}') > 0",
		then: oneNew + " AND state = 'waiting'"},
	{name: "enqueue_jobs", mayFail: never,
		sql: `count(*) = 2 FROM fenceq.enqueue_jobs(jsonb_build_array(
			jsonb_build_object('kind', 'new', 'queue', {queue}),
			jsonb_build_object('kind', 'new', 'queue', {queue}, 'priority', 1)))`,
		then: twoNew},
	{name: "enqueue_jobs with keys and a dependency", mayFail: never,
		sql: `count(*) = 2 FROM fenceq.enqueue_jobs(jsonb_build_array(
			jsonb_build_object('kind', 'new', 'queue', {queue}, 'unique_key', {queue}, 'concurrency_key', 'k'),
			jsonb_build_object('kind', 'new', 'queue', {queue}, 'depends_on', ARRAY[{id}])))`,
		then: twoNew},
	{name: "enqueue_each", mayFail: never, sql: "cardinality(fenceq.enqueue_each('new', '[1, 2]', {queue})) = 2", then: twoNew},

	// Fenced writes.
	{name: "renew_job", mayFail: never,
		sql:  "fenceq.renew_job({id}, {epoch}, '3 h') > now() + '2 h'",
		then: "lease_until > now() + '2 h' {job}"},
	{name: "renew_jobs", mayFail: never,
		sql:  "verdict = 'accepted' FROM fenceq.renew_jobs('{{id}}', '{{epoch}}')",
		then: "lease_until > started_at + '1 h' {job}"},
	{name: "checkpoint_job", mayFail: never, sql: "fenceq.checkpoint_job({id}, {epoch}, '7') > now()", then: "checkpoint = '7' {job}"},
	{name: "finish_job", mayFail: never, sql: "fenceq.finish_job({id}, {epoch}, '7') = {id}", then: "state = 'done' AND result = '7' {job}"},
	{name: "finish_jobs", mayFail: never,
		sql:  "verdict = 'accepted' FROM fenceq.finish_jobs('{{id}}', '{{epoch}}', '{7}')",
		then: "state = 'done' AND result = '7' {job}"},
	{name: "fail_job", mayFail: never,
		sql:  "fenceq.fail_job({id}, {epoch}, 'oops', '1 h') = 'pending'",
		then: "state = 'pending' AND attempt = 1 AND last_error = 'oops' AND run_at > now() {job}"},
	{name: "fail_job for good", mayFail: never,
		sql:  "fenceq.fail_job({id}, {epoch}, 'oops', permanent => true) = 'failed'",
		then: "state = 'failed' AND last_error = 'oops' {job}"},
	{name: "release_job", mayFail: never, sql: "true FROM " + release, then: "state = 'pending' AND attempt = 0 {job}"},
	{name: "check_job", mayFail: never, sql: "verdict = 'accepted' FROM fenceq.check_job({id}, {epoch})"},
	{name: "begin_delivery", mayFail: never,
		sql:  "NOT uncertain FROM fenceq.begin_delivery({id}, {epoch})",
		then: "open_epoch = {epoch} FROM fenceq.delivery WHERE job_id = {id}"},
	{name: "abort_delivery", mayFail: never,
		first: "fenceq.begin_delivery({id}, {epoch})",
		sql:   "true FROM fenceq.abort_delivery({id}, {epoch})",
		then:  "open_epoch IS NULL FROM fenceq.delivery WHERE job_id = {id}"},
	{name: "hold_delivery", mayFail: ifRetried, sql: "true FROM fenceq.hold_delivery({id}, {epoch}, 'why')", then: "state = 'uncertain' {job}"},

	// Workers' other calls.
	{name: "claim_job", mayFail: once, first: release,
		sql:  "count(*) = 1 FROM fenceq.claim_job('w', {queue}, '1 h')",
		then: "state = 'running' AND attempt = 1 {job}"},
	{name: "claim_job by id", mayFail: once, first: release,
		sql:  "count(*) = 1 FROM fenceq.claim_job('w', {queue}, '1 h', job_id => {id})",
		then: "state = 'running' AND attempt = 1 {job}"},
	{name: "claim_jobs", mayFail: once, first: release,
		sql:  "count(*) = 1 FROM fenceq.claim_jobs('w', {queue}, '1 h', max_jobs => 5)",
		then: "state = 'running' AND attempt = 1 {job}"},
	{name: "claim_jobs of an expired job", mayFail: once, first: "fenceq.expire_lease({id})",
		sql:  "count(*) = 1 FROM fenceq.claim_jobs('w', {queue}, '1 h', max_jobs => 5)",
		then: "state = 'running' AND attempt = 2 {job}"},
	{name: "next_due", mayFail: once, sql: "fenceq.next_due({queue}) IS NOT NULL"},
	{name: "queue_busy", mayFail: once, sql: "fenceq.queue_busy({queue})"},
	{name: "dependency_results", mayFail: once, sql: "count(*) = 0 FROM fenceq.dependency_results({id})"},

	// Operators.
	{name: "cancel_job", mayFail: once, sql: "fenceq.cancel_job({id})", then: "state = 'cancelled' {job}"},
	{name: "expire_lease", mayFail: once, sql: "fenceq.expire_lease({id})", then: "lease_until <= now() {job}"},
	{name: "retry_job of a pending job", mayFail: once, first: "fenceq.release_job({id}, {epoch}, '1 h')",
		sql: "fenceq.retry_job({id})", then: "run_at <= now() {job}"},
	{name: "retry_job of a cancelled job", mayFail: once, first: "fenceq.cancel_job({id})",
		sql: "fenceq.retry_job({id})", then: "state = 'pending' {job}"},
	{name: "resolve_delivery", mayFail: once, first: "fenceq.hold_delivery({id}, {epoch}, 'why')",
		sql: "fenceq.resolve_delivery({id}, delivered => false)", then: "state = 'pending' {job}"},
	{name: "get_job", mayFail: once, sql: "state = 'running' {job}"},
	{name: "explain_job", mayFail: once, first: release, sql: "count(*) > 0 FROM fenceq.explain_job({id})"},
	{name: "find_jobs", mayFail: once, sql: "{id} = ANY (job_ids) FROM fenceq.find_jobs({queue}, 'running')"},
	{name: "the view queues", mayFail: once, sql: "running = 1 FROM fenceq.queues WHERE queue = {queue}"},
}
