import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self, on_batch):
        super().__init__()
        self.layer, self.on_batch, self.validated = torch.nn.Linear(80, 1), on_batch, []

    def training_step(self, batch, _):
        self.on_batch(self.global_step, batch)
        return self.layer(batch["mel"].mT).mean()

    def validation_step(self, batch, _):
        if not self.trainer.sanity_checking:
            self.validated += batch["keys"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-4)


def fit(loader, folder, on_batch, *, save_at, validation=None, **options):
    """Train for `save_at` steps and save there, or resume from that checkpoint if it is 0."""
    saver = ModelCheckpoint(
        folder, filename="saved", every_n_train_steps=save_at or 10**6, enable_version_counter=False
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_steps=save_at or -1, callbacks=[saver], **quiet, **options)
    model = Model(on_batch)
    trainer.fit(model, loader, validation, ckpt_path=None if save_at else folder / "saved.ckpt")
    return model
