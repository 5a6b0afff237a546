package series

// convention is one of two rival ways to read a column, such as day first and month first.
type convention[T comparable] struct {
	name  string
	parse func(string) (T, bool)
}

// dispute is a choice between conventions, which holds for a whole column.
type dispute[T comparable] struct {
	rivals []convention[T]
	// invalid and ambiguous finish the errors for a cell that no rival reads, and one that they read differently.
	invalid, ambiguous string
}

// settle reads the cells by the one convention that fits them all. Several may, if they agree.
func (d dispute[T]) settle(cells []cell) ([]T, error) {
	values := make([][]T, len(d.rivals))
	misfits := make([]*cell, len(d.rivals))
	var doubt *cell
	for i := range cells {
		c, fits := &cells[i], 0
		for rival, convention := range d.rivals {
			value, ok := convention.parse(c.text)
			values[rival] = append(values[rival], value)
			if ok {
				fits++
			} else if misfits[rival] == nil {
				misfits[rival] = c
			}
		}
		switch {
		case fits == 0:
			return nil, c.errorf("%s", d.invalid)
		case len(d.rivals) == 1:
		case misfits[0] != nil && misfits[1] != nil:
			earlier := 0
			if misfits[0] == c {
				earlier = 1
			}
			return nil, c.errorf("has %s, but %.60q on line %d has %s", d.rivals[earlier].name, misfits[earlier].text, misfits[earlier].line, d.rivals[1-earlier].name)
		case doubt == nil && values[0][i] != values[1][i]:
			doubt = c
		}
	}
	switch {
	case misfits[0] != nil:
		return values[1], nil
	case doubt != nil && misfits[1] == nil:
		return nil, doubt.errorf("could have %s or %s; %s", d.rivals[0].name, d.rivals[1].name, d.ambiguous)
	}
	return values[0], nil
}
