package discovery

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const bootstrapPortAnnotation = "sglang.ai/bootstrap-port"

// A pod has only the fields of a Kubernetes pod that discovery needs. Declaring
// it here also keeps k8s.io/api, which is huge, out of the build.
type pod struct {
	metav1.TypeMeta
	// ObjectMeta has only the name, the namespace, the labels and the resource version.
	metav1.ObjectMeta
	// address is valid only while the pod should get requests.
	address       netip.Addr
	bootstrapPort string
}

type podCondition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

func (p *pod) UnmarshalJSON(data []byte) error {
	var wire struct {
		Metadata struct {
			Name              string            `json:"name"`
			Namespace         string            `json:"namespace"`
			ResourceVersion   string            `json:"resourceVersion"`
			DeletionTimestamp string            `json:"deletionTimestamp"`
			Labels            map[string]string `json:"labels"`
			Annotations       map[string]string `json:"annotations"`
		} `json:"metadata"`
		Status struct {
			Phase      string         `json:"phase"`
			PodIP      string         `json:"podIP"`
			Conditions []podCondition `json:"conditions"`
		} `json:"status"`
	}
	if err := json.Unmarshal(data, &wire); err != nil {
		return err
	}
	meta, status := wire.Metadata, wire.Status
	*p = pod{
		ObjectMeta:    metav1.ObjectMeta{Name: meta.Name, Namespace: meta.Namespace, Labels: meta.Labels, ResourceVersion: meta.ResourceVersion},
		bootstrapPort: meta.Annotations[bootstrapPortAnnotation],
	}
	if meta.DeletionTimestamp == "" && status.Phase == "Running" && slices.Contains(status.Conditions, podCondition{"Ready", "True"}) {
		p.address, _ = netip.ParseAddr(status.PodIP)
	}
	return nil
}

func (p *pod) DeepCopyObject() runtime.Object {
	clone := *p
	clone.Labels = maps.Clone(p.Labels)
	return &clone
}

type podList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []pod `json:"items"`
}

func (l *podList) DeepCopyObject() runtime.Object {
	return &podList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: slices.Clone(l.Items)}
}
