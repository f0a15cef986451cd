package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/spf13/cobra"
)

// The calls that the "in" tag of an option can name.
const (
	inSearch = "search"
	inRerank = "rerank"
)

// optionFlags declares a flag for each field of a struct of options that has a "flag" tag and applies to
// the call. So a new search option needs no code here. A flag that the command has already is left as it is.
func optionFlags(cmd *cobra.Command, options any, call string) {
	for field, value := range reflect.ValueOf(options).Elem().Fields() {
		name := field.Tag.Get("flag")
		if name == "" || cmp.Or(field.Tag.Get("in"), call) != call || cmd.Flags().Lookup(name) != nil {
			continue
		}
		flag := cmd.Flags().VarPF(&option{field: value}, name, "", field.Tag.Get("help"))
		if flag.Value.Type() == "bool" {
			flag.NoOptDefVal = "true"
		}
	}
}

// option is the flag of one field. A pointer field stays nil unless the flag is given.
type option struct {
	field reflect.Value
	text  string
}

// optionOf returns the flag of the variable that a pointer points to.
func optionOf(pointer any) *option { return &option{field: reflect.ValueOf(pointer).Elem()} }

func (o *option) String() string { return o.text }

func (o *option) target() reflect.Type {
	if o.field.Kind() == reflect.Pointer {
		return o.field.Type().Elem()
	}
	return o.field.Type()
}

// Type names the flag's value in the help, and decides how Set reads it.
func (o *option) Type() string {
	switch reflect.New(o.target()).Interface().(type) {
	case *gds.IDSet:
		return "FILE"
	case *bool:
		return "bool"
	case *int:
		return "count"
	case *float32, *float64:
		return "number"
	case *string:
		return "string"
	case *[]string, *base.Fields:
		return "A,B"
	}
	return "JSON"
}

func (o *option) Set(text string) (err error) {
	if _, isFilter := o.field.Interface().(*base.Filter); isFilter && o.text != "" { // dropping the first could show what it hides
		return errors.New("the flag is given twice; join the filters with $and")
	}
	value := reflect.New(o.target())
	switch target := value.Interface().(type) {
	case *gds.IDSet:
		target.Names, err = textio.ReadIDs(text)
	case *bool:
		*target, err = strconv.ParseBool(text)
	case *int:
		*target, err = parseCountOrAuto(text)
	case *float32, *float64:
		number, parseErr := strconv.ParseFloat(text, 64)
		if value.Elem().SetFloat(number); parseErr != nil {
			err = errors.New("expected a number such as 0.5")
		}
	case *string:
		*target = text
	case *[]string:
		*target = strings.Split(text, ",")
	case *base.Fields:
		if target.All = text == "all"; !target.All {
			target.Names = strings.Split(text, ",")
		}
	default:
		err = json.Unmarshal([]byte(text), target)
	}
	if o.text = text; o.field.Kind() != reflect.Pointer {
		value = value.Elem()
	}
	o.field.Set(value)
	return err
}

// parseCountOrAuto returns -1 for "auto". The engine refuses -1 for an option that it cannot choose
// itself.
func parseCountOrAuto(text string) (int, error) {
	if text == "auto" {
		return gds.AutoShortlist, nil
	}
	var n count
	err := n.Set(text)
	return int(n), err
}

// warnOfUnknownIDs checks the files of ids that flags such as --only gave. An id that the store lacks does no
// harm, but may be a sign of the wrong file.
func warnOfUnknownIDs(cmd *cobra.Command, c gds.Collection, options any) error {
	for field, value := range reflect.ValueOf(options).Elem().Fields() {
		set, _ := value.Interface().(*gds.IDSet)
		if set == nil {
			continue
		}
		unknown, err := firstUnknown(cmd, c, set.Names)
		if err != nil {
			return err
		}
		if unknown != "" {
			warn(cmd, fmt.Errorf("%s has ids that the store lacks, such as %.100q", cmd.Flag(field.Tag.Get("flag")).Value, unknown))
		}
	}
	return nil
}

// firstUnknown returns the first id that the collection lacks, or "". It passes over FAISS's filler -1.
func firstUnknown(cmd *cobra.Command, c gds.Collection, ids []string) (string, error) {
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == "-1" })
	found, err := c.Get(cmd.Context(), &gds.Lookup{Keys: gds.Keys{Names: ids}, LengthsOnly: true, SkipMissing: true})
	if i := slices.Index(found.Lengths, -1); i >= 0 {
		return ids[i], err
	}
	return "", err
}
