// Command mutate shows that the contract tests can fail. It weakens one condition
// of the fence at a time, and demands that a named test notices.
//
//	go run ./tests/mutate [-run REGEXP]
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// A mutant is a set of edits to the installed functions, and the test that must fail under them.
type mutant struct {
	name, test string
	edits      []edit
}

// An edit replaces each match of a regular expression in a function's definition.
// A space in the pattern stands for any white space.
type edit struct{ function, pattern, replacement string }

func main() {
	log.SetFlags(0)
	only := flag.String("run", "", "try only the mutants whose name matches this regular expression")
	flag.Parse()
	if err := run(*only); err != nil {
		log.Fatal(err)
	}
}

func run(only string) error {
	filter, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	caught := 0
	for suite, all := range map[string][]mutant{"contract": mutants, "flow": tenantMutants} {
		chosen := slices.DeleteFunc(slices.Clone(all), func(m mutant) bool { return !filter.MatchString(m.name) })
		if len(chosen) > 0 {
			err = errors.Join(err, catch(suite, chosen))
			caught += len(chosen)
		}
	}
	switch {
	case err != nil:
		return err
	case caught == 0:
		return fmt.Errorf("no mutant matches %q", only)
	}
	fmt.Printf("all %d mutants were caught\n", caught)
	return nil
}

// catch tries mutants whose tests are in that folder of tests.
func catch(suite string, chosen []mutant) error {
	dir, err := os.MkdirTemp("", "fenceq-mutate-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	binary := filepath.Join(dir, suite+".test")
	if out, err := exec.Command("go", "test", "-c", "-o", binary, "github.com/fenceq/fenceq/tests/"+suite).CombinedOutput(); err != nil {
		return fmt.Errorf("build the tests: %w\n%s", err, out)
	}
	var tests []string
	for _, m := range chosen {
		tests = append(tests, m.test)
	}
	if out, err := test(binary, "", tests...); err != nil {
		return fmt.Errorf("the tests fail without a mutant: %w\n%s", err, out)
	}

	failures := make([]error, len(chosen))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0) + 1)
	for i, m := range chosen {
		group.Go(func() error {
			path := filepath.Join(dir, fmt.Sprint(i, ".sql"))
			if err := os.WriteFile(path, []byte(m.patch()), 0o600); err != nil {
				return err
			}
			out, _ := test(binary, path, m.test) // The output tells a catch from any other failure.
			if failures[i] = m.judge(out); failures[i] == nil {
				fmt.Printf("caught  %-52s %s\n", m.name, m.test)
			}
			return nil
		})
	}
	return errors.Join(group.Wait(), errors.Join(failures...))
}

func test(binary, patch string, names ...string) (string, error) {
	cmd := exec.Command(binary, "-test.v", "-test.timeout=5m", "-test.run=^("+strings.Join(names, "|")+")$")
	cmd.Env = append(os.Environ(), "FENCEQ_TEST_PATCH="+patch)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (m mutant) patch() string {
	var sql strings.Builder
	for _, e := range m.edits {
		fmt.Fprintf(&sql, `DO $do$
DECLARE
  before text := pg_get_functiondef('fenceq.%[1]s'::regproc);
  after text := regexp_replace(before, $p$%[2]s$p$, $r$%[3]s$r$, 'g');
BEGIN
  ASSERT after <> before, $p$%[1]s no longer contains %[4]s$p$;
  EXECUTE after;
END $do$;
`, e.function, strings.ReplaceAll(e.pattern, " ", `\s+`), e.replacement, e.pattern)
	}
	return sql.String()
}

// broken matches a failure that says nothing about the tests: a patch that does
// not apply, a server that does not start, or a mutant that is not valid SQL. 42501, no access, is none of them.
var broken = regexp.MustCompile(`FENCEQ_TEST_PATCH: .*|.*internal/testkit/testdb/.*|.*(SQLSTATE |: ")(42[^5]|0A0)[0-9A-Z]{2}\b.*`)

// judge returns nil if the output shows that the mutant's test caught it.
func (m mutant) judge(output string) error {
	switch {
	case broken.MatchString(output):
		return fmt.Errorf("BROKEN    %s: %s", m.name, strings.Join(broken.FindAllString(output, 5), "\n"))
	case strings.Contains(output, "--- FAIL: "+m.test+" "):
		return nil
	case strings.Contains(output, "--- PASS: "+m.test+" "):
		return fmt.Errorf("SURVIVED  %s: %s passed", m.name, m.test)
	}
	return fmt.Errorf("BROKEN    %s: %s did not run to its end:\n%s", m.name, m.test, output)
}
