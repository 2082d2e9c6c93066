package doctor

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

type level string

const (
	pass level = "ok"
	warn level = "warn" // heatsink works, with less or at some risk
	fail level = "FAIL" // something that the configuration asks for won't work
)

// problem is what is wrong, what heatsink loses by it, and how to fix it. It holds no address, so that the
// same problem on several servers compares equal and is printed once.
type problem struct {
	level           level
	what, lost, fix string
}

// finding is a problem, and the addresses of the servers that have it, if any.
type finding struct {
	problem
	at []string
}

// assessment is what one check found.
type assessment struct {
	okText   string // what to say if there are no findings
	findings []finding
}

func (v *assessment) add(p problem, at ...string) {
	if i := slices.IndexFunc(v.findings, func(f finding) bool { return f.problem == p }); i >= 0 {
		v.findings[i].at = append(v.findings[i].at, at...)
		return
	}
	v.findings = append(v.findings, finding{p, at})
}

type result struct {
	check string
	assessment
}

// Report is the outcome of every check.
type Report struct {
	results []result
	skipped []string
}

// Failed reports whether anything is worse than a warning.
func (r Report) Failed() bool { return r.tally()[fail] > 0 }

func (r Report) tally() map[level]int {
	tally := map[level]int{}
	for _, result := range r.results {
		if len(result.findings) == 0 {
			tally[pass]++
		}
		for _, f := range result.findings {
			tally[f.level]++
		}
	}
	return tally
}

// Print writes the report for people.
func (r Report) Print(out io.Writer) {
	line := func(status level, check, text string) {
		fmt.Fprintf(out, "%-4s  %-12s  %s\n", status, check, printable(text))
	}
	for _, result := range r.results {
		if len(result.findings) == 0 {
			line(pass, result.check, result.okText)
		}
		for _, f := range result.findings {
			line(f.level, result.check, where(f.at)+f.what)
			line("", "", "lost: "+f.lost)
			line("", "", "mend: "+f.fix)
		}
	}
	tally := r.tally()
	fmt.Fprintf(out, "\n%d ok, %s, %s", tally[pass], count(tally[warn], "warning", "warnings"), count(tally[fail], "failure", "failures"))
	if len(r.skipped) > 0 {
		fmt.Fprintf(out, "; couldn't check %s", strings.Join(r.skipped, ", "))
	}
	fmt.Fprintln(out)
}

func where(addrs []string) string {
	const most = 3
	switch {
	case len(addrs) == 0:
		return ""
	case len(addrs) > most:
		return fmt.Sprintf("%s and %d more: ", addrs[0], len(addrs)-1)
	default:
		return strings.Join(addrs, ", ") + ": "
	}
}

// printable replaces control characters, so that text from a server or a certificate can't send escape
// codes to the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return strconv.Itoa(n) + " " + many
}
