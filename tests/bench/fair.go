package main

import (
	"context"
	"fmt"
)

// tenants is a fair queue with 10,000 keys. Nothing is claimed yet, so the drain also
// pays for sorting the jobs by key.
var tenants = &fixture{"tenants", installed, func(t *trial, ctx context.Context) error {
	if err := t.exec(ctx, "SELECT fenceq.set_queue_limits('default', fair => true)"); err != nil {
		return err
	}
	return t.enqueueWith(ctx, t.scaled(fairJobs), fmt.Sprintf("'kind', 'bench', 'concurrency_key', 'key' || i %% %d", t.scaled(10_000)))
}}
