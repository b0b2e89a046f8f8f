package settings

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// comments holds each package's doc comments, by TYPE.FIELD.
type comments map[string]map[string]string

var (
	// opening is the verb after a field's name that a table's row can do without.
	opening = regexp.MustCompile(`^(is|are) `)
	goName  = regexp.MustCompile(`\b[A-Z]\w+`)
)

// meaning turns a field's doc comment into a sentence about its key.
func (c comments) meaning(t *testing.T, section reflect.Type, field reflect.StructField) string {
	if c[section.PkgPath()] == nil {
		c[section.PkgPath()] = readComments(t, section.PkgPath())
	}
	text := strings.Join(strings.Fields(c[section.PkgPath()][section.Name()+"."+field.Name]), " ")
	if rest, ok := strings.CutPrefix(text, field.Name+" "); ok && !strings.HasPrefix(rest, "and ") {
		rest = opening.ReplaceAllString(rest, "")
		if word, _, _ := strings.Cut(rest, " "); !strings.ContainsAny(word, "_-/.,") {
			rest = strings.ToUpper(rest[:1]) + rest[1:]
		}
		text = rest
	}
	return goName.ReplaceAllStringFunc(text, func(name string) string {
		// Names such as Slurm and URL are also words.
		other, ok := section.FieldByName(name)
		if key, _ := keyOf(other); ok && key != "" && other.Type.Kind() != reflect.Struct && name != strings.ToUpper(name) && name != "Slack" {
			return "`" + key + "`"
		}
		return name
	})
}

func readComments(t *testing.T, importPath string) map[string]string {
	folder := strings.TrimPrefix(importPath, "github.com/jobwatch-hpc/jobwatch/")
	paths, _ := filepath.Glob(filepath.Join("../../..", folder, "*.go"))
	found := map[string]string{}
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				addFields(found, spec)
			}
		}
	}
	return found
}

// addFields gives a field with no comment the one above it, if that names it.
func addFields(found map[string]string, spec *ast.TypeSpec) {
	section, ok := spec.Type.(*ast.StructType)
	if !ok {
		return
	}
	var last string
	for _, field := range section.Fields.List {
		if field.Doc != nil {
			last = field.Doc.Text()
		}
		for _, name := range field.Names {
			if field.Doc != nil || slices.Contains(goName.FindAllString(last, -1), name.Name) {
				found[spec.Name.Name+"."+name.Name] = last
			}
		}
	}
}
