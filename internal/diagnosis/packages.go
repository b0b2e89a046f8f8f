package diagnosis

// pipPackages are the well-known modules whose package has another name.
var pipPackages = map[string]string{
	"absl": "absl-py", "attr": "attrs", "Bio": "biopython", "bs4": "beautifulsoup4", "cv2": "opencv-python-headless",
	"dateutil": "python-dateutil", "dotenv": "python-dotenv", "faiss": "faiss-cpu", "fitz": "pymupdf", "git": "gitpython",
	"google.protobuf": "protobuf", "hydra": "hydra-core", "imblearn": "imbalanced-learn", "OpenGL": "pyopengl", "PIL": "pillow",
	"pkg_resources": "setuptools", "pynvml": "nvidia-ml-py", "skimage": "scikit-image", "sklearn": "scikit-learn",
	"skopt": "scikit-optimize", "umap": "umap-learn", "yaml": "pyyaml", "zmq": "pyzmq",
}
