package sweep

import (
	"slices"
	"strings"
)

// An allowance lets some calls grow in some scenarios. docs/bounds.md tells users the same.
type allowance struct {
	calls  []string // each a call's name, or a function's name and * for all its calls
	when   string   // words that the scenario must have; a|b is either
	budget int      // if not 0, the calls must stop growing once a crowd is this large
	why    string
}

const (
	anyLive    = "due|scheduled|held|running|renewed|expired|parked|dependents|workflows|children|notices|turns|spent|deadlines|late"
	anyHistory = "history|outdated|tags"
	anyLimit   = "limited|ordered|newlimit|fair|rated"
)

var (
	claims = []string{"claim_job*", "claim_jobs*"}
	looks  = []string{"claim_job*", "claim_jobs*", "next_due*"}
	probes = []string{"claim_job*", "claim_jobs*", "next_due*", "queue_busy*"}
	ends   = []string{"finish_job", "finish_jobs", "fail_job", "cancel_job", "cancel_jobs"}
)

var allowances = []allowance{
	{[]string{"queues"}, anyLive + "|queues|" + anyHistory, 0, "it counts every live job and dead letter"},
	{[]string{"diagnose"}, anyLive + "|queues|schedules", 0, "it examines every live job, queue and schedule"},
	{[]string{"repair"}, anyLive + "|queues", 1000, "it looks for ids that were given out twice"},
	{[]string{"find_jobs of a rare kind", "find_jobs by key"}, anyLive + "|" + anyHistory, 300000, "no index has the kind or the keys"},
	{[]string{"find_jobs by text"}, anyLive + "|" + anyHistory, 10000, "no index has the text"},
	{[]string{"find_jobs by a common tag"}, "tags", 10000, "it reads the newest jobs with the tag"},
	{[]string{"find_jobs by a common tag"}, "tags queues", 0, "it probes each queue that has the tag"},
	{[]string{"find_jobs of a rare kind", "find_jobs by key", "find_jobs by text", "queue_activity of all queues"}, anyHistory + " queues", 0, "it was asked about every queue"},
	{[]string{"queue_activity"}, "history|tags", 200000, "it counts before it samples"},
	{[]string{"find_jobs by error", "group_dead_letters*"}, anyHistory, 30000, "it reads the newest dead letters, a third of the crowd"},
	{[]string{"group_dead_letters of all queues"}, anyHistory + " queues", 0, "it was asked about every queue"},
	{[]string{"get_dependents"}, "dependents", 10000, "it counts them"},
	{[]string{"workers", "explain_job*", "diagnose", "maintain"}, "workers", 0, "it reads the last hour's reports"},
	{[]string{"explain_job*"}, "running|renewed|parked", 2000, "it looks for a worker that does not report"},
	{[]string{"maintain"}, "outdated|queues", 10000, "it takes a batch"},

	{[]string{"claim_job of any kind", "next_due of any kind"}, "kinds", 0, "it probes each kind that has jobs"},
	{probes, "priorities", 0, "it probes each priority that has jobs"},
	{looks, "running", 0, "it steps over running jobs that have not been renewed, or counts them against a limit"},
	{looks, "parked keys limited", 0, "it counts the running jobs, and probes each key that they fill"},
	{[]string{"queue_busy*"}, "running|renewed|expired|parked", 0, "it steps over hidden leases of other kinds"},
	{[]string{"explain_job*"}, "running " + anyLimit, 0, "it counts the running jobs"},
	{[]string{"explain_job*"}, anyLive + " newlimit", 10000, "it looks for running jobs in the line"},
	{looks, "expired", 10000, "it returns and fails expired jobs"},
	{claims, "due onekey " + anyLimit, 300000, "it parks some jobs of a full key, and steps over more"},
	{claims, "due fair", 300000, "it parks the due jobs"},
	{claims, anyLive + " newlimit", 250000, "it looks for running jobs in the line, to bring them under the limit"},
	{ends, "dependents", 10000, "it settles dependents"},

	{[]string{"steps", "get_steps"}, "steps", 0, "it returns the job's steps"},
	{[]string{"send_signal"}, "steps", 10000, "it counts the job's unread signals"},
	{[]string{"cancel_job", "cancel_jobs"}, "children", 10000, "it cancels descendants"},
	{append([]string{"maintain"}, claims...), "notices|late", 5000, "it reads notices"},
	{[]string{"get_progress", "await_children"}, "notices", 0, "it adds up the ends of children that no claim has read yet"},
	{[]string{"repair"}, "workflows|steps|notices|deadlines|late", 0, "it looks for the highest number of a signal, a count and a notice"},
}

// mayGrow says why the call may grow in the scenario from a crowd of that size, or returns "".
func mayGrow(call string, s scenario, size int) string {
	function, _, _ := strings.Cut(call, " ")
	lacks := func(either string) bool { return !slices.ContainsFunc(strings.Split(either, "|"), s.has) }
	for _, a := range allowances {
		named := slices.Contains(a.calls, call) || slices.Contains(a.calls, function+"*")
		if named && !slices.ContainsFunc(strings.Fields(a.when), lacks) && (a.budget == 0 || size < a.budget) {
			return a.why
		}
	}
	return ""
}
