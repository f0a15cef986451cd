package main

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/gds"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/spf13/cobra"
)

func TestANewOptionGetsItsFlagFromItsTags(t *testing.T) {
	type options struct {
		Size    int             `flag:"size"`
		Share   float64         `flag:"share"`
		Least   *float32        `flag:"least"`
		Unset   *float32        `flag:"unset"`
		On      bool            `flag:"on" in:"search"`
		Field   string          `flag:"field"`
		Fields  []string        `flag:"fields"`
		Where   json.RawMessage `flag:"where"`
		IDs     *gds.IDSet      `flag:"ids"`
		Other   int             `flag:"other" in:"rerank"`
		Private int
	}
	t.Chdir(t.TempDir())
	write(t, "ids.csv", "id\n7\nb\n")
	var got options
	cmd := &cobra.Command{}
	optionFlags(cmd, &got, inSearch)
	dt.Check(t, cmd.ParseFlags(strings.Fields(`--size 2k --share .5 --least -1 --on --field a,b --fields a,b --where {"a":1} --ids ids.csv`)))
	want := options{Size: 2000, Share: 0.5, Least: new(float32(-1)), On: true, Field: "a,b", Fields: []string{"a", "b"},
		Where: json.RawMessage(`{"a":1}`), IDs: &gds.IDSet{Names: []string{"7", "b"}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	for _, line := range []string{"--other 1", "--size x", "--share x", "--where {", "--ids gone.txt"} {
		if cmd.ParseFlags(strings.Fields(line)) == nil {
			t.Errorf("%s was accepted", line)
		}
	}
}
