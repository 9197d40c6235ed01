import pytest
from pydantic import BaseModel

from facejob.base.errors import FacejobError
from facejob.store.http import read_reply


class Pod(BaseModel):
    id: str
    rate: float = 0


@pytest.mark.parametrize("content", [None, [], "gone", {}, {"id": None}, {"id": "a", "rate": "free"}])
def test_a_reply_of_another_shape_is_an_error_that_names_the_service(content):
    with pytest.raises(FacejobError, match="RunPod"):
        read_reply(Pod, content, "RunPod")


def test_a_reply_may_have_fields_that_we_dont_know():
    assert read_reply(Pod, {"id": "a", "new": 1}, "RunPod") == Pod(id="a")
