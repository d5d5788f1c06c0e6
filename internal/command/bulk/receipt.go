package bulk

import (
	"fmt"
	"io"
	"os"
	"strconv"
)

// A Receipt holds the ids of the enqueued jobs: the latest in memory, and the
// rest in a temporary file that has no name, so nothing is left if the process dies.
type Receipt struct {
	Jobs       int // records read
	Duplicates int // those among them whose unique key was held

	latest  []byte
	earlier *os.File
}

func (r *Receipt) add(id int64, duplicate bool) error {
	r.Jobs++
	if duplicate {
		r.Duplicates++
	}
	r.latest = append(strconv.AppendInt(r.latest, id, 10), '\n')
	if len(r.latest) < 64<<10 {
		return nil
	}
	if err := r.spill(); err != nil {
		return fmt.Errorf("keep the ids until the commit (TMPDIR says where): %w", err)
	}
	return nil
}

func (r *Receipt) spill() (err error) {
	if r.earlier == nil {
		if r.earlier, err = os.CreateTemp("", "fenceq-ids-"); err != nil {
			return err
		}
		if err = os.Remove(r.earlier.Name()); err != nil {
			return err
		}
	}
	_, err = r.earlier.Write(r.latest)
	r.latest = r.latest[:0]
	return err
}

// WriteIDs writes one id a line, in the order of the records.
func (r *Receipt) WriteIDs(w io.Writer) error {
	if r.earlier != nil {
		if _, err := r.earlier.Seek(0, io.SeekStart); err != nil {
			return err
		}
		if _, err := io.Copy(w, r.earlier); err != nil {
			return err
		}
	}
	_, err := w.Write(r.latest)
	return err
}

// Close frees the temporary file.
func (r *Receipt) Close() {
	if r.earlier != nil {
		_ = r.earlier.Close()
	}
}
