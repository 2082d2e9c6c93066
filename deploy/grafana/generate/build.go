package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/cog/variants"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

type row struct {
	title  string
	panels []panel
}

type panel struct {
	draw               func(p panel, id uint32) cog.Builder[dashboard.Panel]
	width              uint32 // of 24
	title, description string
	unit               string
	queries            []query
}

// query is a PromQL expression. Its name is the legend in a graph, or the column's heading in a table.
type query struct{ name, expr string }

const noHotKey = "No hot key"

var source = common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}

//nolint:staticcheck // Dashboard's successor needs Grafana 12
func build(rows []row) (dashboard.Dashboard, error) {
	board := dashboard.NewDashboardBuilder("heatsink")
	board.Uid("heatsink").Tags([]string{"redis"}).Time("now-30m", "now").Refresh("10s").Tooltip(dashboard.DashboardCursorSyncCrosshair)
	board.WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus"))
	board.WithVariable(variable("job", "Job", "label_values(heatsink_build_info, job)"))
	board.WithVariable(variable("instance", "Instance", `label_values(heatsink_build_info{job=~"$job"}, instance)`))
	var id uint32
	for _, r := range rows {
		id++
		board.WithRow(dashboard.NewRowBuilder(r.title).Id(id))
		for _, p := range r.panels {
			id++
			board.WithPanel(p.draw(p, id))
		}
	}
	return board.Build()
}

// variable builds a dashboard variable. Its "All" choice expands to the pattern .+, since by default
// Grafana would put every value in each query, and a fleet has hundreds.
func variable(name, label, values string) *dashboard.QueryVariableBuilder {
	all := dashboard.VariableOption{
		Text: dashboard.StringOrArrayOfString{String: new("All")}, Value: dashboard.StringOrArrayOfString{String: new("$__all")},
	}
	return dashboard.NewQueryVariableBuilder(name).Label(label).Datasource(source).Query(dashboard.StringOrMap{String: &values}).
		Multi(true).IncludeAll(true).AllValue(".+").Current(all).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc)
}

func refID(i int) string { return string(rune('A' + i)) }

func (p panel) targets(shape func(*prometheus.DataqueryBuilder) *prometheus.DataqueryBuilder) (targets []cog.Builder[variants.Dataquery]) {
	for i, q := range p.queries {
		targets = append(targets, shape(prometheus.NewDataqueryBuilder().Datasource(source).RefId(refID(i)).Expr(q.expr).LegendFormat(q.name)))
	}
	return targets
}

func figure(p panel, id uint32) cog.Builder[dashboard.Panel] {
	built := p.stat(id).ColorMode(common.BigValueColorModeNone)
	if p.queries[0].name != "" {
		built.TextMode(common.BigValueTextModeValueAndName).NoValue(noHotKey)
	}
	return built
}

// alarm draws a single number that should be 0: green if it is, and red from 1 up.
func alarm(p panel, id uint32) cog.Builder[dashboard.Panel] {
	return p.stat(id).ColorMode(common.BigValueColorModeBackground).Thresholds(dashboard.NewThresholdsConfigBuilder().
		Mode(dashboard.ThresholdsModeAbsolute).Steps([]dashboard.Threshold{{Color: "green"}, {Color: "red", Value: new(1.0)}}))
}

func (p panel) stat(id uint32) *stat.PanelBuilder {
	return stat.NewPanelBuilder().Id(id).Title(p.title).Description(p.description).Unit(p.unit).Span(p.width).Height(4).
		Datasource(source).Targets(p.targets((*prometheus.DataqueryBuilder).Instant)).
		GraphMode(common.BigValueGraphModeNone).ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"}))
}

func graph(p panel, id uint32) cog.Builder[dashboard.Panel] { return p.timeseries(id) }

func keyGraph(p panel, id uint32) cog.Builder[dashboard.Panel] {
	return p.timeseries(id).NoValue(noHotKey)
}

func stack(p panel, id uint32) cog.Builder[dashboard.Panel] {
	return p.timeseries(id).FillOpacity(60).Stacking(common.NewStackingConfigBuilder().Mode(common.StackingModeNormal))
}

func (p panel) timeseries(id uint32) *timeseries.PanelBuilder {
	return timeseries.NewPanelBuilder().Id(id).Title(p.title).Description(p.description).Unit(p.unit).Span(p.width).Height(8).
		Datasource(source).Targets(p.targets((*prometheus.DataqueryBuilder).Range)).Min(0).FillOpacity(10).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
		Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending))
}

// organize is the options of Grafana's transformation of that name.
type organize struct {
	Exclude map[string]bool   `json:"excludeByName"`
	Order   map[string]int    `json:"indexByName"`
	Rename  map[string]string `json:"renameByName"`
}

// list has a row for each set of labels, and a column for each query.
func list(p panel, id uint32) cog.Builder[dashboard.Panel] {
	columns := organize{
		Exclude: map[string]bool{"Time": true},
		Order:   map[string]int{"key": 0, "db": 1, "shard": 2, "actions": 3},
		Rename:  map[string]string{"key": "Key", "db": "Database", "shard": "Shard", "actions": "Actions"},
	}
	for i, q := range p.queries {
		field := "Value"
		if len(p.queries) > 1 {
			field += " #" + refID(i)
		}
		columns.Order[field] = len(columns.Order)
		columns.Rename[field] = q.name
	}
	asTable := func(q *prometheus.DataqueryBuilder) *prometheus.DataqueryBuilder {
		return q.Instant().Format(prometheus.PromQueryFormatTable)
	}
	// The unit is for numbers alone: a key such as 1234567 must stay as it is.
	return table.NewPanelBuilder().Id(id).Title(p.title).Description(p.description).Span(p.width).Height(9).
		Datasource(source).Targets(p.targets(asTable)).NoValue(noHotKey).Unit("string").
		OverrideByFieldType("number", []dashboard.DynamicConfigValue{{Id: "unit", Value: p.unit}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "merge", Options: struct{}{}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: columns}).
		SortBy([]cog.Builder[common.TableSortByFieldState]{common.NewTableSortByFieldStateBuilder().DisplayName(p.queries[0].name).Desc(true)})
}
