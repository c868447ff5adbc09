package compat_test

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/test/lab"
)

var sampleTime = time.Date(2026, time.January, 2, 3, 4, 5, 678e6, time.UTC)

// opaqueSamples has a value for each struct type that has its own JSON encoding.
var opaqueSamples = map[reflect.Type]any{
	reflect.TypeFor[time.Time]():         sampleTime,
	reflect.TypeFor[netip.Addr]():        netip.MustParseAddr("2001:db8::1"),
	reflect.TypeFor[netip.AddrPort]():    netip.MustParseAddrPort("192.0.2.1:2382"),
	reflect.TypeFor[resource.Quantity](): resource.MustParse("8Gi"),
	reflect.TypeFor[metav1.Time]():       metav1.NewTime(sampleTime),
}

// newPopulatedSample returns a pointer to a sampleType in which no exported field is zero.
func newPopulatedSample(t *testing.T, sampleType reflect.Type) any {
	t.Helper()
	sample := reflect.New(sampleType)
	populateValue(t, sample.Elem(), "value")
	return sample.Interface()
}

// populateValue derives strings and numbers from the JSON key. Numbers are near the limit of their type,
// so that a narrower type fails to decode them.
func populateValue(t *testing.T, value reflect.Value, key string) {
	t.Helper()
	if sample, ok := opaqueSamples[value.Type()]; ok {
		value.Set(reflect.ValueOf(sample))
		return
	}
	offset := crc32.ChecksumIEEE([]byte(key)) % 100
	switch value.Kind() {
	case reflect.Bool:
		value.SetBool(true)
	case reflect.String:
		value.SetString("sample-" + strings.ToLower(key))
	case reflect.Int:
		value.SetInt(1 + int64(offset))
	case reflect.Int32, reflect.Int64:
		value.SetInt(1<<(value.Type().Bits()-2) + int64(offset))
	case reflect.Uint16, reflect.Uint32, reflect.Uint64:
		value.SetUint(1<<(value.Type().Bits()-1) + uint64(offset))
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		populateValue(t, value.Elem(), key)
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		populateValue(t, value.Index(0), key)
	case reflect.Map:
		mapKey, element := reflect.New(value.Type().Key()).Elem(), reflect.New(value.Type().Elem()).Elem()
		populateValue(t, mapKey, "key")
		populateValue(t, element, key)
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(mapKey, element)
	case reflect.Struct:
		populateStruct(t, value)
	default:
		t.Fatalf("cannot populate key %q of type %s: add its kind to populateValue", key, value.Type())
	}
}

// populateStruct sets only the strings, maps and times of a Kubernetes type, which keeps the sample small.
// It leaves a slice of the struct's own type empty.
func populateStruct(t *testing.T, value reflect.Value) {
	t.Helper()
	isKubernetesType := strings.HasPrefix(value.Type().PkgPath(), "k8s.io/")
	for field, fieldValue := range value.Fields() {
		_, isOpaque := opaqueSamples[field.Type]
		isShallow := isOpaque || field.Type.Kind() == reflect.String || field.Type.Kind() == reflect.Map
		isRecursive := field.Type == reflect.SliceOf(value.Type())
		if field.IsExported() && !isRecursive && (isShallow || !isKubernetesType) {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			populateValue(t, fieldValue, key)
		}
	}
}

// requireRoundTrip decodes the golden file name into sampleType, and requires that it encodes to equal JSON.
func requireRoundTrip(t *testing.T, name string, sampleType reflect.Type) {
	t.Helper()
	golden, decoded := readGolden(t, name), reflect.New(sampleType).Interface()
	lab.NoError(t, json.Unmarshal(golden, decoded))
	requireEqualJSON(t, encodeJSON(t, decoded), readGoldenWithoutRetiredKeys(t, name))
}

func TestWireTypesRoundTrip(t *testing.T) {
	t.Parallel()
	for name, wireType := range wireTypes {
		// The zero sample pins which keys are omitted when empty.
		for variant, sample := range map[string]any{"populated": newPopulatedSample(t, wireType), "zero": reflect.New(wireType).Interface()} {
			t.Run(name+"/"+variant, func(t *testing.T) {
				goldenName := fmt.Sprintf("wire/%s.%s.json", name, variant)
				if *shouldUpdate {
					writeFile(t, goldenPath(goldenName), encodeJSON(t, sample))
				}
				requireRoundTrip(t, goldenName, wireType)
			})
		}
	}
}

func TestCapturedSamplesRoundTrip(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"agent-state", "report"} {
		t.Run(name, func(t *testing.T) { requireRoundTrip(t, "wire/"+name+".captured.json", wireTypes[name]) })
	}
}

func TestOutputTypesKeepShape(t *testing.T) {
	t.Parallel()
	for name, outputType := range outputTypes {
		t.Run(name, func(t *testing.T) {
			lines := listJSONShape(t, encodeJSON(t, newPopulatedSample(t, outputType)))
			for key := range decodeJSON(t, encodeJSON(t, reflect.New(outputType).Interface())).(map[string]any) {
				lines = append(lines, "$."+key+": always present")
			}
			requireListing(t, "output/"+name+".type.txt", lines)
		})
	}
}

func TestEtcdClusterRoundTrip(t *testing.T) {
	t.Parallel()
	const goldenName = "stored/etcdcluster.json"
	objectType := reflect.TypeFor[v1alpha1.EtcdCluster]()
	typeMeta := metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: v1alpha1.Kind}
	if *shouldUpdate {
		object := newPopulatedSample(t, objectType).(*v1alpha1.EtcdCluster)
		object.TypeMeta, object.ObjectMeta = typeMeta, metav1.ObjectMeta{Name: "sample", Namespace: "default"}
		writeFile(t, goldenPath(goldenName), encodeJSON(t, object))
	}
	requireRoundTrip(t, goldenName, objectType)

	var stored v1alpha1.EtcdCluster
	lab.NoError(t, json.Unmarshal(readGolden(t, goldenName), &stored))
	if stored.TypeMeta != typeMeta {
		t.Errorf("current apiVersion and kind are %+v, want %+v", typeMeta, stored.TypeMeta)
	}
}
