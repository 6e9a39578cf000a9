package rack

import "time"

type image struct {
	identity
	spec Image
}

type imageView struct {
	identity
	ProjectID *string `json:"project_id"`
	OS        string  `json:"os"`
	Version   string  `json:"version"`
	Size      Bytes   `json:"size"`
	BlockSize int     `json:"block_size"`
}

func (i *image) view() imageView {
	return imageView{i.identity, optional(i.parent), i.spec.OS, i.spec.Version, i.spec.Size, imageBlockSize}
}

// listImages gives the project's images or the silo's, never both.
func listImages(c *call) (any, error) {
	if c.query.Has("project") {
		return listInProject(c, &c.images, (*image).view)
	}
	if err := forbidUnless(c.user.roles.Silo != ""); err != nil {
		return nil, err
	}
	return list(c, &c.images, childOf[*image](""), (*image).view)
}

func viewImage(c *call) (any, error) {
	if c.query.Has("project") {
		return viewTarget(c, &c.images, "image", (*image).view)
	}
	// Any lookup that does not go through the project needs a silo role, even that of a project's image.
	if c.user.roles.Silo == "" {
		return nil, notFound("image", c.param)
	}
	i, err := visible(c, &c.images, "", c.param)
	if err != nil {
		return nil, err
	}
	return i.view(), nil
}

func (nx *nexus) fillFromImage(from origin, d *disk, id string) error {
	i, err := nx.images.find("", id)
	switch {
	case err != nil, from.user != nil && from.user.roles.Silo == "":
		return notFound("image", id)
	case i.project != nil && i.project != from.project:
		return invalid("image does not belong to this project")
	case d.size < i.spec.Size:
		return invalid("disk size %d must be greater than or equal to image size %d", d.size, i.spec.Size)
	}
	d.image = i
	return nil
}

func (nx *nexus) afterAllImages() time.Time {
	created := nx.timers.now.Truncate(time.Second)
	for _, other := range nx.images.byName {
		if !created.After(other.TimeCreated) {
			created = other.TimeCreated.Add(time.Second)
		}
	}
	return created
}
