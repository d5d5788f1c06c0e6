package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/command/present"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// A console is what the commands that inspect and steer queues have in common.
type console struct {
	*citus.View
	cmd  *cobra.Command
	json bool
}

// operate completes cmd with --json and a RunE that connects and calls run.
func operate(cmd *cobra.Command, run func(ctx context.Context, c *console, args []string) error) *cobra.Command {
	c := &console{cmd: cmd}
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&c.json, "json", false, "print JSON")
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		pool, err := connect(cmd)
		if err != nil {
			return err
		}
		defer pool.Close()
		cluster := citus.New(pool)
		defer cluster.Close()
		if c.View, err = cluster.View(cmd.Context()); err != nil {
			return err
		}
		err = run(cmd.Context(), c, args)
		for _, node := range c.Missing() {
			c.note("fenceq: %s is left out: %v", node.Node, node.Err)
			err = cmp.Or(err, exitWith(exitFailed, nil))
		}
		switch message := present.Text(pgerr.Server(err).Message); {
		case errors.Is(err, citus.ErrBadCursor):
			return usageErrorf("%w", err)
		case pgerr.BadArgument(err):
			return usageErrorf("%s", message)
		case pgerr.UnknownObject(err): // a role
			return errors.New(message)
		case pgerr.Denied(err):
			return fmt.Errorf("%s\nThe owner of schema fenceq gives access with fenceq grant", message)
		}
		return err
	}
	return cmd
}

// ofJob returns the console on the node that has the job.
func (c *console) ofJob(id int64) *console { return &console{c.OfJob(id), c.cmd, c.json} }

// print writes value for --json, and otherwise the rows.
func (c *console) print(value any, rows ...[]any) error {
	if c.json {
		return present.JSON(c.cmd.OutOrStdout(), value)
	}
	return present.Table(c.cmd.OutOrStdout(), rows)
}

// note tells people something on standard error.
func (c *console) note(format string, args ...any) {
	c.cmd.PrintErrln(present.Text(fmt.Sprintf(format, args...)))
}

// conflictTries is how often a transaction is run before its conflict is reported.
const conflictTries = 5

// act runs do in a transaction that names the user for the record of actions, and again after a
// conflict. A setting of the session would not do: behind a pooler it would name somebody else.
func (c *console) act(ctx context.Context, do func(*db.Queries) error) error {
	for try := 1; ; try++ {
		err := pgx.BeginTxFunc(ctx, c.Pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
			q := db.New(tx)
			if err := q.SetActor(ctx, db.SetActorParams{Actor: actor()}); err != nil {
				return err
			}
			return do(q)
		})
		if !pgerr.Conflict(err) || try == conflictTries {
			return err
		}
	}
}

// waitingAtMost is act that gives up on a lock after wait.
func (c *console) waitingAtMost(ctx context.Context, wait time.Duration, do func(*db.Queries) error) error {
	return c.act(ctx, func(q *db.Queries) error {
		if err := q.SetLockTimeout(ctx, db.SetLockTimeoutParams{Milliseconds: min(max(wait.Milliseconds(), 1), 1<<31-1)}); err != nil {
			return err
		}
		return do(q)
	})
}

// actor names the person who runs the command. It is empty if nothing does, as in a container
// whose user has only a number.
func actor() string {
	name := cmp.Or(os.Getenv("FENCEQ_ACTOR"), os.Getenv("SUDO_USER"))
	if current, err := user.Current(); name == "" && err == nil {
		name = current.Username
	}
	return strings.ToValidUTF8(name, "?")
}

// checkQueue refuses a bad name, and a queue that the role may not see, which a view would just leave out.
func (c *console) checkQueue(ctx context.Context, name string) error {
	_, err := c.GetRetention(ctx, db.GetRetentionParams{Queue: name, State: "done"})
	return err
}

// queue returns the queue's row, and false with a blank one if it has neither jobs nor settings.
func (c *console) queue(ctx context.Context, name string) (db.Queue, bool, error) {
	queues, err := c.ListQueues(ctx)
	for _, queue := range queues {
		if queue.Queue == name {
			return queue, true, nil
		}
	}
	if err == nil {
		err = c.checkQueue(ctx, name)
	}
	return db.Queue{Queue: name}, false, err
}

func parseJobIDs(args []string) ([]int64, error) {
	ids := make([]int64, len(args))
	for i, arg := range args {
		var err error
		if ids[i], err = strconv.ParseInt(arg, 10, 64); err != nil {
			return nil, usageErrorf("%q is not a job id", arg)
		}
	}
	return ids, nil
}

// completeQueues offers the names of the queues to the shell.
func completeQueues(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
	defer cancel()
	cmd.SetContext(ctx)
	if pool, err := connect(cmd); err == nil {
		defer pool.Close()
		queues, _ := db.New(pool).ListQueues(ctx)
		for _, q := range queues {
			if strings.HasPrefix(q.Queue, prefix) && present.Text(q.Queue) == q.Queue {
				names = append(names, q.Queue)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
