package citus

import (
	"context"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// A View is the cluster for one command or one request. Its own methods ask every node and merge
// the answers. Any other query goes to the coordinator, so for one about a job, call [View.OfJob]
// first. A View is not safe for concurrent use.
type View struct {
	*db.Queries
	Pool    *pgxpool.Pool // behind Queries
	members []*member     // the node of Pool comes first
}

type member struct {
	Node
	pool    *pgxpool.Pool
	checked bool
	err     error // why it is missing; it is then not asked again
}

// OfJob returns a View of the one node that has the job, and so also its children and dependents.
func (v *View) OfJob(id int64) *View {
	for _, m := range v.members[1:] {
		if m.ID == NodeOfJob(id) {
			return &View{Queries: db.New(m.pool), Pool: m.pool, members: []*member{{Node: m.Node, pool: m.pool, checked: true}}}
		}
	}
	return &View{Queries: v.Queries, Pool: v.Pool, members: v.members[:1]}
}

// A Status is a node, with the error that has kept it out of an answer, or nil.
type Status struct {
	Node
	Err error
}

// Nodes returns the nodes of a cluster, and none for a single server.
func (v *View) Nodes() (nodes []Status) {
	if len(v.members) == 1 {
		return nil
	}
	for _, m := range v.members {
		nodes = append(nodes, Status{m.Node, m.err})
	}
	return nodes
}

// Missing returns the nodes that an answer so far has left out.
func (v *View) Missing() []Status {
	return slices.DeleteFunc(v.Nodes(), func(s Status) bool { return s.Err == nil })
}

// askAll calls ask for all nodes at once, and joins the answers in the order of the nodes. It fails
// if the first node does, or one refuses an argument. Any other that fails is left out, and is missing from then on.
func askAll[T any](ctx context.Context, v *View, ask func(Node, *db.Queries) ([]T, error)) ([]T, error) {
	return askSome(ctx, v, func(Node) bool { return true }, ask)
}

func askSome[T any](ctx context.Context, v *View, wanted func(Node) bool, ask func(Node, *db.Queries) ([]T, error)) ([]T, error) {
	if len(v.members) == 1 {
		return ask(v.members[0].Node, v.Queries)
	}
	answers, errs := make([][]T, len(v.members)), make([]error, len(v.members))
	var asking sync.WaitGroup
	for i, m := range v.members {
		if m.err != nil || !wanted(m.Node) {
			continue
		}
		asking.Go(func() {
			if !m.checked {
				m.checked, errs[i] = true, m.Check(ctx, m.pool)
			}
			if errs[i] == nil {
				answers[i], errs[i] = ask(m.Node, db.New(m.pool))
			}
		})
	}
	asking.Wait()
	for i, m := range v.members {
		if errs[i] != nil && (i == 0 || pgerr.BadValue(errs[i])) {
			return nil, errs[i]
		}
		if errs[i] != nil {
			m.err, answers[i] = errs[i], nil
		}
	}
	return slices.Concat(answers...), nil
}
