package top

import "github.com/heatsink/heatsink/internal/report"

// notice is a report.Notice, styled for the terminal.
type notice struct {
	mark  span
	words line
}

var (
	markGood = span{"✓ ", good}
	markInfo = span{"i ", accent}
	markWarn = span{"! ", warn}
	markBad  = span{"✕ ", bad}
)

func plainNotice(mark span, words string) notice { return notice{mark, line{{text: words}}} }

var marks = map[report.Tone]span{report.ToneGood: markGood, report.ToneInfo: markInfo, report.ToneWarn: markWarn, report.ToneBad: markBad}

// notices calls report.Verdict rather than read o.Verdict, which an older sidecar doesn't send.
func notices(o report.Overview) (all []notice) {
	for _, n := range report.Verdict(o) {
		var words line
		for _, s := range n.Spans {
			word := span{text: s.Text}
			if s.Name {
				word.style = strong
			}
			words = append(words, word)
		}
		all = append(all, notice{marks[n.Tone], words})
	}
	return all
}
