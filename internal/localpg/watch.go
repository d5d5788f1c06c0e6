package localpg

import (
	"context"
	"fmt"
)

// Watch returns nil when ctx ends. If the running server ends first, it returns an
// error with the end of its log. Do not stop or restart the server meanwhile.
func (s *Server) Watch(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-s.process.Done():
		return fmt.Errorf("PostgreSQL has stopped (%s). The end of %s:\n%s", s.process.cmd.ProcessState, s.logPath(), s.logTail())
	}
}
