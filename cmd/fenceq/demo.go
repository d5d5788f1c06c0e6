package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/internal/command/demo"
)

func init() {
	register(demoCommand)
	register(demoWorkerCommand)
}

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo [FOLDER]",
		Short: "Watch the fence refuse a stale worker",
		Long: `Start a throwaway PostgreSQL, and have two worker processes checksum the files
in FOLDER, or some sample files, into a table. One worker is frozen in mid-job
until the other has taken the job over, and is then woken to try its commit.

The demo only reads FOLDER, touches no other database and leaves nothing running.
It exits with 1 unless each file has one row and the contested row is the successor's.`,
		Example: `  fenceq demo
  fenceq demo ~/Pictures`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed(databaseURLFlag) {
				return usageErrorf("the demo starts a database of its own, and takes no --%s", databaseURLFlag)
			}
			folder := ""
			if len(args) > 0 {
				folder = args[0]
			}
			line := newProgressLine(cmd.ErrOrStderr())
			defer line.clear()
			return demo.Run(cmd.Context(), demo.Options{
				Folder: folder,
				Out:    cmd.OutOrStdout(),
				Color:  newProgressLine(cmd.OutOrStdout()).terminal != nil && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb",
				Progress: func(done, all int) {
					if done == 0 {
						line.clear()
					} else {
						line.update("checksummed %d of %d files", done, all)
					}
				},
			})
		},
	}
}

func demoWorkerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    demo.WorkerCommand + " NAME FOLDER",
		Short:  "One of the demo's workers",
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		RunE:   func(cmd *cobra.Command, args []string) error { return demo.Work(cmd.Context(), args[0], args[1]) },
	}
}
