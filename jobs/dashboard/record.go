package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
)

// A deed is a row of the record of operators' actions, in words: Who Did.
type deed struct {
	db.OperatorAction
	Who, Did string
	Settings string // the arguments that Did does not tell
}

// didWords has each action as the predicate of a sentence. One that is missing is shown by its name.
var didWords = map[string]string{
	"cancel_job":       "cancelled the job",
	"dismiss_job":      "cancelled the dead letter",
	"retry_job":        "queued the job to run",
	"expire_lease":     "expired the lease",
	"expire_wait":      "ended the wait",
	"update_job":       "changed the job",
	"delete_job":       "erased the job",
	"resolve_delivery": "had the delivery sent again",
	"pause_queue":      "paused the queue",
	"resume_queue":     "resumed the queue",
	"set_queue_limits": "set the limits",
	"set_retention":    "set the retention",
	"set_schedule":     "set the schedule",
	"delete_schedule":  "deleted the schedule",
	"pause_schedule":   "paused the schedule",
	"resume_schedule":  "resumed the schedule",
	"run_schedule":     "ran the schedule",
}

func loadJobDeeds(ctx context.Context, q *citus.View, id int64, most int32) ([]deed, error) {
	actions, err := q.ListJobActions(ctx, db.ListJobActionsParams{JobID: id, MaxActions: most})
	return describeActions(actions), err
}

func describeActions(actions []db.OperatorAction) (deeds []deed) {
	for _, action := range actions {
		d := deed{OperatorAction: action, Who: "Role " + action.Role, Did: cmp.Or(didWords[action.Action], action.Action)}
		if action.Actor != nil {
			d.Who = *action.Actor
		}
		if action.Schedule != nil {
			d.Did += " " + *action.Schedule
		}

		var detail map[string]json.RawMessage
		_ = json.Unmarshal(action.Detail, &detail) // most actions have none
		if string(detail["delivered"]) == "true" {
			d.Did = "marked the delivery as arrived"
		}
		delete(detail, "delivered")
		var settings []string
		for _, key := range slices.Sorted(maps.Keys(detail)) {
			settings = append(settings, key+": "+string(detail[key]))
		}
		d.Settings = strings.Join(settings, ", ")
		deeds = append(deeds, d)
	}
	return deeds
}
