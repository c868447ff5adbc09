// Package coreos converts the EtcdClusters of the CoreOS etcd-operator.
package coreos

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

const (
	oldGroup      = "etcd.database.coreos.com"
	oldAPIVersion = oldGroup + "/v1beta2"
)

// Convert converts the manifest in text to Quorate's EtcdClusters. It returns a warning for each object or field that
// was dropped or changed.
func Convert(text string) (manifest string, warnings []string, err error) {
	objects, err := splitDocuments(text)
	if err != nil {
		return "", nil, err
	}
	var documents []string
	for _, object := range objects {
		var head metav1.PartialObjectMetadata
		if err := json.Unmarshal(object, &head); err != nil {
			return "", nil, fmt.Errorf("an object's metadata is not valid: %w", err)
		}
		c := conversion{objectName: head.Kind + " " + head.Name}
		switch {
		case head.APIVersion == oldAPIVersion && head.Kind == "EtcdCluster":
			document, err := c.convertDocument(object)
			if err != nil {
				return "", nil, fmt.Errorf("%s: %w", c.objectName, err)
			}
			documents = append(documents, document)
		case head.APIVersion == oldAPIVersion:
			c.addWarning("left out: backups and restores are spec.backup and spec.restore of the EtcdCluster")
		default:
			c.addWarning("left out: it is not an EtcdCluster of " + oldAPIVersion)
		}
		warnings = append(warnings, c.warnings...)
	}
	if len(documents) == 0 {
		return "", nil, errors.New("the manifest contains no EtcdCluster of " + oldAPIVersion)
	}
	return strings.Join(documents, "---\n"), warnings, nil
}

// splitDocuments returns each YAML document in text as JSON. A list, such as `kubectl get` prints, is expanded into its
// items.
func splitDocuments(text string) (objects []json.RawMessage, _ error) {
	for reader := kubeyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text))); ; {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		} else if err == nil {
			document, err = yaml.YAMLToJSONStrict(document)
		}
		if err != nil {
			return nil, err
		}
		var list *struct{ Items []json.RawMessage }
		switch err := json.Unmarshal(document, &list); {
		case err != nil:
			return nil, errors.New("the manifest contains a document that is not a Kubernetes object")
		case list == nil: // only comments
		case list.Items != nil:
			objects = append(objects, list.Items...)
		default:
			objects = append(objects, document)
		}
	}
}

// findDroppedPaths returns the paths of the values in the JSON tree original that decoded lacks. Field names match
// case-insensitively, as they did during decoding.
func findDroppedPaths(path string, original, decoded any) (paths []string, err error) {
	visitChild := func(path string, original, decoded any) {
		childPaths, childErr := findDroppedPaths(path, original, decoded)
		paths, err = append(paths, childPaths...), cmp.Or(err, childErr)
	}
	switch original := original.(type) {
	case map[string]any:
		fields, _ := decoded.(map[string]any)
		nameByField := map[string]string{}
		for _, name := range slices.Sorted(maps.Keys(original)) {
			field := matchFieldName(name, fields)
			if other, isDuplicate := nameByField[field]; isDuplicate {
				return nil, fmt.Errorf("%s has %s and %s, which differ only in case: keep one", path, other, name)
			}
			nameByField[field] = name
			visitChild(path+"."+name, original[name], fields[field])
		}
	case []any:
		items, _ := decoded.([]any)
		if len(items) < len(original) {
			return []string{path}, nil
		}
		for i, item := range original {
			visitChild(fmt.Sprintf("%s[%d]", path, i), item, items[i])
		}
	default:
		if decoded == nil && original != nil && !reflect.ValueOf(original).IsZero() {
			return []string{path}, nil
		}
	}
	return paths, err
}

// matchFieldName returns the key of fields that equals name ignoring case. It prefers an exact match, and returns name
// if no key matches.
func matchFieldName(name string, fields map[string]any) string {
	if _, exact := fields[name]; !exact {
		for field := range fields {
			if strings.EqualFold(field, name) {
				return field
			}
		}
	}
	return name
}
