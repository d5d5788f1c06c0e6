package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
)

// A script takes one job from pgbench, and writes its row.
type script struct {
	file string
	done string // as in system
}

var (
	fenceqScript = script{"pgbench/fenceq.sql", fenceqSystem.done}
	plainScript  = script{"pgbench/plain.sql", "plain_job WHERE state = 'done' AND id > $1"}
)

// addPlainTable makes the backlog for plainScript. It has the two indexes that the script reads, and no other.
func (t *trial) addPlainTable(ctx context.Context) error {
	err := t.exec(ctx, `
		CREATE TABLE plain_job (
			id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
			kind        text NOT NULL,
			args        jsonb NOT NULL,
			queue       text NOT NULL DEFAULT 'default',
			priority    int NOT NULL DEFAULT 0,
			run_at      timestamptz NOT NULL DEFAULT now(),
			state       text NOT NULL DEFAULT 'ready',
			owner       text,
			epoch       bigint NOT NULL DEFAULT 0,
			lease_until timestamptz);
		CREATE INDEX ON plain_job (queue, priority, run_at, id) WHERE state = 'ready';
		GRANT SELECT, UPDATE ON plain_job TO `+appRole)
	if err != nil {
		return err
	}
	return t.exec(ctx, "INSERT INTO plain_job (kind, args) SELECT 'bench', $1::jsonb FROM generate_series(1, $2::int)", args, t.scaled(backlog))
}

func (s script) run(t *trial, ctx context.Context) error {
	const clients = 8
	each := t.scaled(writeJobs / clients)
	cmd := exec.CommandContext(ctx, t.server.Bin("pgbench"), "--no-vacuum", "--protocol=prepared", "--file="+s.file,
		"--client="+strconv.Itoa(clients), "--transactions="+strconv.Itoa(each), t.clientURL)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("pgbench: %w", err)
	}
	match := regexp.MustCompile(`tps = ([0-9.]+)`).FindSubmatch(output)
	if match == nil {
		return fmt.Errorf("pgbench gave no rate: %s", output)
	}
	if t.Figures[rate], err = strconv.ParseFloat(string(match[1]), 64); err != nil {
		return err
	}
	return errors.Join(t.expect(ctx, clients*each, s.done, 0), t.expectOneEffectEach(ctx, clients*each, s.done, 0))
}
