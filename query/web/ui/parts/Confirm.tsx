import { Button, Group, Modal, Text } from "@mantine/core";
import type { JSX, ReactNode } from "react";

export interface Question {
  title: string;
  text: string;
  /** Shown under the text. */
  details?: ReactNode;
  /** The button's label. */
  yes: string;
  run: () => void;
}

export function Confirm({ question, onClose }: { question: Question | null; onClose: () => void }): JSX.Element | null {
  if (!question) return null;
  const accept = (): void => {
    onClose();
    question.run();
  };
  return (
    <Modal
      opened
      onClose={onClose}
      title={question.title}
      size={question.details ? "lg" : "md"}
      closeButtonProps={{ "aria-label": "Close" }}
    >
      <Text size="sm">{question.text}</Text>
      {question.details}
      <Group justify="end" mt="md">
        <Button variant="default" onClick={onClose} data-autofocus>
          Go back
        </Button>
        <Button color="red.8" onClick={accept}>
          {question.yes}
        </Button>
      </Group>
    </Modal>
  );
}
