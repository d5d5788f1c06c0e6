// Command fenceq installs, feeds, works and steers a fenceq job queue.
//
// Each subcommand lives in a file of its own and adds itself:
//
//	func init() { register(pauseCommand) }
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

var subcommands []func() *cobra.Command

// register adds a subcommand. Its RunE gets a context that ends on the first
// SIGINT, SIGTERM or SIGHUP, and reports failure by returning an error.
func register(build func() *cobra.Command) { subcommands = append(subcommands, build) }

func main() {
	if os.Getpid() == 1 {
		code, err := runAsInit()
		if err == nil {
			os.Exit(code)
		}
		fmt.Fprintln(os.Stderr, "fenceq: orphaned processes will not be reaped:", err)
	}
	os.Exit(execute(stopContext(), rootCommand()))
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "fenceq",
		Short: "A PostgreSQL job queue in which a stale worker can commit nothing",
		Long: `fenceq is a PostgreSQL job queue in which a stale worker can commit nothing.

It connects to --database-url, else DATABASE_URL, else where the PG* variables point.
It exits with 0 on success, 1 on failure and 2 on bad usage.`,
		Example: `  fenceq demo                                    # watch the fence refuse a stale worker
  fenceq migrate                                 # install the schema
  fenceq enqueue resize '{"path": "cat.png"}'    # add a job
  fenceq work -- ./resize.sh                     # run any program as a worker`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version
	}
	root.PersistentFlags().String(databaseURLFlag, "", "PostgreSQL `URL` (default $DATABASE_URL, else the PG* variables)")
	for _, build := range subcommands {
		root.AddCommand(build())
	}
	// cobra would add these two later, and answer a mistake in them with 0.
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, topic []string) error {
		if _, _, err := root.Find(topic); err != nil {
			return exitWith(exitUsage, err)
		}
		return nil
	}
	return root
}

// execute runs the command line, reports any error and returns the exit code.
func execute(ctx context.Context, root *cobra.Command) int {
	started := false
	nameArguments(root)
	watchStart(root, &started)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}

	code := exitFailed
	if exit, ok := errors.AsType[*exitError](err); ok {
		code, err = exit.code, exit.err
	} else if !started {
		code = exitUsage
	}
	switch {
	case err == nil:
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		root.PrintErrln("fenceq: interrupted")
	case code == exitUsage:
		root.PrintErrf("fenceq: %v\nRun '%s --help' for usage.\n", err, cmd.CommandPath())
	default:
		root.PrintErrln("fenceq:", explain(err))
	}
	return code
}

// nameArguments makes each command say which arguments it takes, where cobra would only count them.
func nameArguments(cmd *cobra.Command) {
	if check := cmd.Args; check != nil && !cmd.HasSubCommands() {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			err := check(cmd, args)
			if _, ours := errors.AsType[*exitError](err); err == nil || ours {
				return err
			}
			_, wanted, _ := strings.Cut(cmd.Use, " ")
			return usageErrorf("%s takes %s, and got %s", cmd.Name(), cmp.Or(wanted, "only flags"), countOf(len(args), "argument"))
		}
	}
	for _, sub := range cmd.Commands() {
		nameArguments(sub)
	}
}

// watchStart sets started once cobra has accepted the command line: its errors
// have no type that would tell bad usage from a failure.
func watchStart(cmd *cobra.Command, started *bool) {
	if cmd.HasParent() && !cmd.Runnable() { // cobra would answer a mistyped subcommand with help and 0
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		watchStart(sub, started)
	}
}

const (
	exitFailed = 1
	exitUsage  = 2
)

type exitError struct {
	code int
	err  error
}

func (e *exitError) Unwrap() error { return e.err }

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

// exitWith makes the process end with code. With a nil err it prints nothing.
func exitWith(code int, err error) error { return &exitError{code, err} }

// usageErrorf reports a mistake in the command line.
func usageErrorf(format string, args ...any) error {
	return exitWith(exitUsage, fmt.Errorf(format, args...))
}
