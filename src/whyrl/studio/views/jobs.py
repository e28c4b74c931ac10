"""What a page can do with a job: cancel it, repeat it, fetch its result, or give it consent."""

from urllib.parse import quote

from fastapi import APIRouter, Response

from whyrl.core.errors import InputError
from whyrl.studio.context import Fields, ThisPage
from whyrl.studio.work.records import File, Film, Watched

router = APIRouter()


@router.post("/jobs/{job_id}/cancel")
def cancel(page: ThisPage, job_id: str) -> dict[str, str]:
    """End a job."""
    page.jobs.cancel(job_id)
    return {}


@router.post("/jobs/{job_id}/forget")
def forget(page: ThisPage, job_id: str) -> dict[str, str]:
    """Drop a job, so that its page starts it again."""
    page.jobs.forget(job_id)
    return {}


@router.post("/consent")
def consent(page: ThisPage, fields: Fields) -> dict[str, str]:
    """Allow the import of one name of code, until the studio is closed."""
    page.studio.allow(fields.get("name", ""))
    return {}


@router.get("/jobs/{job_id}/result")
def result(page: ThisPage, job_id: str) -> Response:
    """Return the frames or the file that a job has made."""
    match (job := page.jobs.find(job_id)) and job.result:
        case Film(json=frames) | Watched(film=Film(json=frames)):
            return Response(frames, media_type="application/json")
        case File(name, content):
            return attachment(name, content)
    raise InputError("This result is no longer kept. Go back, and reload the page.")


def attachment(name: str, content: bytes) -> Response:
    """Return a file as a download, so that no script in it runs among the studio's pages."""
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
    return Response(
        content, media_type="application/octet-stream", headers={"Content-Disposition": disposition}
    )
