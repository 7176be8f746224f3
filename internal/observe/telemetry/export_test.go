package telemetry

// A Declaration is a family's name, kind, help and labels.
type Declaration = declaration

// Declarations lists the families that have been declared so far.
func Declarations() (all []Declaration) {
	for _, d := range declarations.Range {
		all = append(all, d.(declaration))
	}
	return all
}
