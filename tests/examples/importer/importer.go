// Package importer is the manual's second workflow: it imports a tree of files that it
// discovers as it goes, with a child job for each folder and each file.
package importer

import (
	"context"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/workflow"
)

var (
	Import     = jobs.Define[string]("import")
	ScanFolder = jobs.Define[string]("scan_folder")
	LoadFile   = jobs.Define[string]("load_file")
)

func importTree(ctx context.Context, job *jobs.Job[string]) error {
	_, err := workflow.Write(ctx, job, "start", func(tx pgx.Tx) (int64, error) {
		return ScanFolder.Enqueue(ctx, tx, job.Args, jobs.ChildOf(job.ID))
	})
	if err != nil {
		return err
	}
	counts, err := workflow.AwaitChildren(ctx, job, "files", 0)
	if err != nil {
		return err
	}
	return job.SetResult(counts)
}

func scanFolder(ctx context.Context, job *jobs.Job[string]) error {
	entries, err := os.ReadDir(job.Args)
	if err != nil {
		return err
	}
	var found []jobs.Request
	for _, entry := range entries {
		kind := LoadFile
		if entry.IsDir() {
			kind = ScanFolder
		}
		found = append(found, kind.Request(filepath.Join(job.Args, entry.Name()), jobs.ChildOf(job.ParentID)))
	}
	return job.Finish(ctx, func(tx pgx.Tx) error {
		_, err := jobs.EnqueueMany(ctx, tx, found)
		return err
	})
}

func loadFile(ctx context.Context, job *jobs.Job[string]) error {
	content, err := os.ReadFile(job.Args)
	if err != nil {
		return jobs.Permanent(err)
	}
	return job.Finish(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO documents VALUES ($1, $2)", job.Args, content)
		return err
	})
}
